"""Measures fusewise, the floor and each installed peer in one process, and checks their outputs.

The floor is each input read once and each output written once, at this run's copy bandwidth.
A peer's column is its time over fusewise's. eager, compile and autotune are PyTorch's modes.
"""

import argparse
import functools
import importlib.metadata
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import fusewise as fw
import report
from attention import run_attention
from attention_gradients import run_attention_gradients
from corpus import FORMULAS
from decode import run_decode
from functions import run_functions
from gradients import gradient_cases, gradient_peers, run_gradients, run_linear_cross_entropy
from growth import run_growth
from indexing import run_indexing
from latency import first_calls, small_calls
from matmuls import run_matmuls, run_sweep
from optimizer import run_adamw
from packed_weights import run_int4
from peers import CONTENDERS, Task, installed_peers
from products import run_plain_products, run_products
from random_fills import run_random_fills
from scans import run_scans
from sorts import run_sorts
from throughput import Row, Setting, make_task, run_workloads, warm_disk_caches, warm_in_parallel
from timing import best_device, copy_bandwidth
from untuned import CORPUS_PEERS, Case, run_corpus
from windows import run_windows
from workloads import REDUCTIONS, WORKLOADS, Workload

WORKLOAD_PARTS = ("large", "in-cache", "reductions", "reductions-in-cache")
PARTS = (
    "corpus",
    "samples",
    *WORKLOAD_PARTS,
    "functions",
    "random",
    "matmul",
    "matmul-sweep",
    "products",
    "plain-products",
    "attention",
    "attention-gradients",
    "gradients",
    "linear-cross-entropy",
    "indexing",
    "sorts",
    "windows",
    "scans",
    "int4",
    "adamw",
    "decode",
    "growth",
    "small-call",
    "first-call",
)


def parse_arguments() -> argparse.Namespace:
    names = [workload.name for workload in WORKLOADS + REDUCTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default=best_device())
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument(
        "--workloads", nargs="+", choices=names, help="run these, and by default no other part"
    )
    parser.add_argument(
        "--formulas",
        nargs="+",
        choices=FORMULAS,
        metavar="NAME",
        help="run these of the corpus, and by default no other part",
    )
    parser.add_argument(
        "--seeds",
        nargs="+",
        type=int,
        default=[100],
        help="for the corpus, the plain products, attention and sorts; tuning uses 1 to 5",
    )
    parser.add_argument(
        "--rows",
        nargs="+",
        default=[""],
        metavar="WORD",
        help="of attention, run only the rows whose names have one of these",
    )
    parser.add_argument("--peers", nargs="*", choices=list(CONTENDERS)[1:])
    parser.add_argument(
        "--outputs",
        choices=("given", "new"),
        help="whether all write to given arrays (the CPU's default) or all allocate (the GPU's)",
    )
    parser.add_argument("--output", type=Path, default=report.RESULTS, help="the results' folder")
    arguments = parser.parse_args()
    named = WORKLOAD_PARTS * bool(arguments.workloads) + ("corpus",) * bool(arguments.formulas)
    arguments.parts = arguments.parts or named or PARTS
    arguments.formulas = arguments.formulas or list(FORMULAS)
    arguments.workloads = arguments.workloads or names
    return arguments


def main() -> int:
    arguments = parse_arguments()
    device, parts = arguments.device, arguments.parts
    peers = installed_peers(device) if arguments.peers is None else arguments.peers
    preallocated = arguments.outputs == "given" if arguments.outputs else device == "cpu"

    def runs_of(
        group: list[Workload], large: str, cached: str
    ) -> list[tuple[list[Workload], Setting]]:
        # `fast` changes only what a GPU does.
        chosen = [
            workload
            for workload in group
            if workload.name in arguments.workloads
            and (device == "cuda" or workload.precision == "reproducible")
        ]
        sizes = [False] * (large in parts) + [True] * (cached in parts and device == "cpu")
        return [(chosen, Setting(device, in_cache, preallocated)) for in_cache in sizes if chosen]

    elementwise = runs_of(WORKLOADS, "large", "in-cache")
    reductions = runs_of(REDUCTIONS, "reductions", "reductions-in-cache")

    formulas = [FORMULAS[name] for name in arguments.formulas]
    drawn = [
        Case(each, seed, device)
        for each in formulas
        for seed in arguments.seeds
        if "corpus" in parts
    ]
    standard = {workload.formula or workload.name for workload in WORKLOADS + REDUCTIONS}
    samples = [
        Case(each, None, device)
        for each in formulas
        if each.sample and each.name not in standard and "samples" in parts and device == "cuda"
    ]
    corpus_peers = CORPUS_PEERS[device] if arguments.peers is None else arguments.peers

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(report.RESULTS.parent / "torch-compile")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Its pool would start up during timings.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # The other check leaves forks without CUDA.
    tasks: list[Callable[[], Task]] = [
        functools.partial(make_task, workload, setting)
        for workloads, setting in elementwise + reductions
        for workload in workloads
    ]
    warm_disk_caches(tasks, peers, device)
    warm_disk_caches([case.task for case in drawn + samples], corpus_peers, device)
    differentiated = gradient_cases(device, arguments.seeds) if "gradients" in parts else []
    warm_in_parallel(
        [
            functools.partial(case.warm, name)
            for case in differentiated
            for name in ("compile", "liger", "fusewise")
            if name == "compile" or device == "cuda"
        ],
        device,
    )

    bandwidth = copy_bandwidth(device)
    title = f"{fw.device_name(device)}; a copy moves {bandwidth / 1e9:.0f} GB/s"
    print(title)
    tables: dict[str, list[Any]] = {}

    def show(name: str, heading: str, rows: list[Any], table: Any) -> None:
        tables[name] = rows
        print(f"\n{heading}\n{table(rows)}", flush=True)

    for is_held_out, name in ((False, "tuned"), (True, "held-out")):
        if cases := [case for case in drawn if case.formula.is_held_out == is_held_out]:
            rows = list(run_corpus(cases, corpus_peers, bandwidth))
            show(name, f"The corpus, {name} formulas", rows, report.worst_table)
    if samples:
        rows = list(run_corpus(samples, corpus_peers, bandwidth))
        show("samples", "A large sample of each kind of formula", rows, report.throughput_table)
    for workloads, setting in elementwise:
        rows = list(run_workloads(workloads, setting, peers, bandwidth))
        show(setting.name, setting.heading, rows, report.throughput_table)
        chart = arguments.output / f"{setting.name}.png"
        report.draw_chart(chart, f"{setting.heading}. {title}", rows)
    for workloads, setting in reductions:
        rows = list(run_workloads(workloads, setting, peers, bandwidth))
        heading = f"Reductions. {setting.heading}"
        show(f"{setting.name}-reductions", heading, rows, report.throughput_table)
    if "functions" in parts:
        rows = run_functions(device, bandwidth)
        show("functions", "Unary functions of float32", rows, report.throughput_table)
    if "random" in parts:
        rows = list(run_random_fills(device, peers, bandwidth))
        show("random", "Random fills of float32", rows, report.throughput_table)
    if "matmul" in parts:
        heading = "Matrix products with epilogues. The floor is the bare library product"
        show("matmul", heading, list(run_matmuls(device, peers)), report.throughput_table)
    if "matmul-sweep" in parts and device == "cuda":
        heading = "Transformer shapes in bfloat16: fusewise's µs, and eager's time over it"
        show("matmul-sweep", heading, list(run_sweep(device)), report.sweep_table)
    if "products" in parts:
        heading = "Fused and wide products. For quantised weights, eager has them in bfloat16"
        show("products", heading, list(run_products(device, bandwidth)), report.throughput_table)
    if "plain-products" in parts and device == "cuda":
        rows = list(run_plain_products(bandwidth, arguments.seeds[0]))
        show("plain-products", "Plain products beside cuBLAS", rows, report.throughput_table)
    if "attention" in parts:
        rows = list(run_attention(device, peers, bandwidth, arguments.seeds[0], arguments.rows))
        heading = "Attention. Shapes are (batch, heads/key heads, queries x keys, head size)"
        show("attention", heading, rows, report.attention_table)
    if "attention-gradients" in parts:
        seed = arguments.seeds[0]
        rows = list(run_attention_gradients(device, peers, bandwidth, seed, arguments.rows))
        show("attention-gradients", "Attention, forward and backward", rows, report.attention_table)
    if differentiated:
        rows = list(run_gradients(differentiated, gradient_peers(device), bandwidth))
        show("gradients", "Forward and backward together", rows, report.throughput_table)
    if "linear-cross-entropy" in parts:
        rows = list(run_linear_cross_entropy(device, gradient_peers(device)))
        heading = "Linear cross-entropy, forward and backward: (tokens, features, classes)"
        show("linear-cross-entropy", heading, rows, report.throughput_table)
    if "windows" in parts:
        rows = list(run_windows(device, bandwidth))
        show("windows", "Pooling and filters", rows, report.throughput_table)
    if "indexing" in parts:
        rows = list(run_indexing(device, bandwidth))
        show("indexing", "Indexed reads and writes", rows, report.throughput_table)
    if "sorts" in parts:
        rows = list(run_sorts(device, bandwidth, arguments.seeds[0]))
        show("sorts", "Sorts, selections and searches", rows, report.throughput_table)
    if "scans" in parts:
        rows = list(run_scans(device, bandwidth, arguments.seeds[0]))
        show("scans", "Scans, and sums by index", rows, report.throughput_table)
    if "int4" in parts:
        heading = "A matrix-vector product with int4 weights. Eager has them in bfloat16"
        show("int4", heading, list(run_int4(device, bandwidth)), report.throughput_table)
    if "adamw" in parts:
        heading = "An AdamW step with clipping. Eager is clip_grad_norm_ and the fused optimizer"
        show("adamw", heading, list(run_adamw(device, bandwidth)), report.throughput_table)
    if "decode" in parts:
        rows = list(run_decode(device, peers, bandwidth))
        show("decode", "GPT-2 at batch 1, for each token", rows, report.throughput_table)
    if "growth" in parts:
        show("growth", "Growth with the work", list(run_growth(device)), report.growth_table)
    if "small-call" in parts:
        heading = "relu(1.5a + 0.5b) on 1,024 elements"
        show("small-call", heading, small_calls(device, peers), report.small_call_table)
    if "first-call" in parts:
        heading = "The first call of a new expression"
        show("first-call", heading, first_calls(device, peers), report.first_call_table)

    packages = {"torch", "numpy"} | {"jax", "numexpr", "numba"}.intersection(
        peers + corpus_peers * bool(drawn)
    )
    report.write_json(
        arguments.output / f"compare-{device}.json",
        {
            "device": fw.device_name(device),
            "copy_bytes_per_second": bandwidth,
            "preallocated": preallocated,
            "versions": {name: importlib.metadata.version(name) for name in sorted(packages)},
            **{name: list(map(asdict, rows)) for name, rows in tables.items()},
        },
    )
    return any(isinstance(row, Row) and row.wrong for rows in tables.values() for row in rows)


if __name__ == "__main__":
    sys.exit(main())
