"""Times whole models under torch.compile, with fusewise's back end and with Inductor.

Weights are random, in bfloat16 on a GPU and in float32 on the CPU. A training step is the forward
and the backward pass, with dropout. On a GPU both back ends replay CUDA graphs.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import torch

import fusewise as fw
import report
from models import LLAMA_1B, MODELS
from timing import best_device, seconds_in_turns, wait_for

ALL_MODELS = MODELS | {"llama-1b": LLAMA_1B}
BACKENDS = ("fusewise", "inductor")
PHASES = ("inference", "training")


@dataclass(frozen=True)
class Case:
    name: str
    phase: str
    device: str

    def build(self) -> tuple[Any, dict[str, Any]]:
        torch.manual_seed(0)
        description, is_training = ALL_MODELS[self.name], self.phase == "training"
        with torch.device(self.device):
            model = description.with_random_weights()
        model.to(torch.bfloat16 if self.device == "cuda" else torch.float32).train(is_training)
        return model, description.inputs(model, self.device, with_labels=is_training)

    def step(self, model: Any, inputs: dict[str, Any], backend: str | None) -> Callable[[], Any]:
        """It returns the logits, or the loss."""
        is_training = self.phase == "training"

        def forward(**given: Any) -> Any:
            outputs = model(**given)
            return outputs.loss if is_training else outputs.logits

        mode = "reduce-overhead" if self.device == "cuda" else None
        run = torch.compile(forward, backend=backend, mode=mode) if backend else forward
        parameters = list(model.parameters())

        def step() -> Any:
            torch.compiler.cudagraph_mark_step_begin()
            with torch.set_grad_enabled(is_training):
                result = run(**inputs)
            if is_training:
                result.backward()
                for parameter in parameters:
                    parameter.grad = None
            return result.detach()

        return step


@dataclass
class Timing:
    name: str
    milliseconds: dict[str, float]
    # How far each back end's result is from eager's, relative to that. Dropout adds to it.
    errors: dict[str, float]
    # The most GPU memory that a step takes, with the weights.
    gigabytes: dict[str, float]


def time_case(case: Case, compiled: Any, turn: Any) -> Timing:
    """Cases compile side by side, wait at the barrier `compiled`, and take turns to be timed."""
    try:
        model, inputs = case.build()
        steps = {backend: case.step(model, inputs, backend) for backend in BACKENDS}
        steps["eager"] = case.step(model, inputs, None)
        results, gigabytes = {}, {}
        for name, step in steps.items():
            if case.device == "cuda":
                torch.cuda.reset_peak_memory_stats()
            results[name] = step().float().flatten()[: 1 << 20].cpu()
            if case.device == "cuda":
                gigabytes[name] = torch.cuda.max_memory_allocated() / 1e9
                torch.cuda.empty_cache()
    finally:
        compiled.wait()
    del steps["eager"]
    with turn:
        for step in 3 * list(steps.values()):
            step()
        seconds = seconds_in_turns(steps, case.device, 5 if case.device == "cuda" else 1)
    expected = results.pop("eager")
    return Timing(
        f"{case.name}, {case.phase}",
        {name: 1e3 * each for name, each in seconds.items()},
        {name: float((x - expected).norm() / expected.norm()) for name, x in results.items()},
        gigabytes,
    )


def time_first_call(case: Case, backend: str) -> float:
    """In a new process, with empty disk caches. An eager call has loaded PyTorch's own kernels."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for library in "TORCHINDUCTOR", "TRITON", "FUSEWISE":
            os.environ[f"{library}_CACHE_DIR"] = f"{folder}/{library}"
        model, inputs = case.build()
        wait_for(case.step(model, inputs, None)(), case.device)
        start = time.perf_counter()
        wait_for(case.step(model, inputs, backend)(), case.device)
        return time.perf_counter() - start


def new_processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def time_cases(cases: list[Case], jobs: int) -> list[Timing]:
    timings = []
    with multiprocessing.Manager() as manager:
        for first in range(0, len(cases), jobs):
            batch = cases[first : first + jobs]
            compiled, turn = manager.Barrier(len(batch)), manager.Lock()
            with new_processes(len(batch)) as processes:
                running = [processes.submit(time_case, case, compiled, turn) for case in batch]
            for case, future in zip(batch, running, strict=True):
                if error := future.exception():
                    print(f"FAILED: {case}: {error!r}")
                else:
                    timings.append(future.result())
    return timings


def timing_table(timings: list[Timing]) -> str:
    ratios = [x.milliseconds["inductor"] / x.milliseconds["fusewise"] for x in timings]
    lines = [
        [
            x.name,
            *(f"{x.milliseconds[name]:.2f}" for name in BACKENDS),
            f"{ratio:.2f}x",
            *(f"{x.errors[name]:.1e}" for name in BACKENDS),
            *(f"{x.gigabytes[name]:.2f}" if x.gigabytes else "" for name in BACKENDS),
        ]
        for x, ratio in zip(timings, ratios, strict=True)
    ]
    headers = ["", "fusewise ms", "Inductor ms", "over Inductor"]
    headers += ["error", "Inductor's", "GB", "Inductor's"]
    mean = statistics.geometric_mean(ratios)
    return (
        f"{report.markdown(headers, lines)}\nGeometric mean {mean:.2f}x, least {min(ratios):.2f}x."
    )


def first_call_table(cases: list[Case]) -> str:
    lines = []
    for case in cases:
        with new_processes(1) as process:
            ours, theirs = (process.submit(time_first_call, case, x).result() for x in BACKENDS)
        lines.append([f"{case.name}, {case.phase}", f"{ours:.1f}", f"{theirs:.1f}"])
        lines[-1].append(f"{theirs / ours:.2f}x")
    return report.markdown(["", "fusewise s", "Inductor s", "over Inductor"], lines)


def published_errors(name: str, device: str) -> list[str]:
    """Of a model with its published weights, in float32, against eager mode in float64."""
    torch.manual_seed(0)
    model = MODELS[name].with_published_weights().to(device).eval()
    inputs = MODELS[name].inputs(model, "cpu", with_labels=True)
    outputs = []
    explanation = fw.torch.explain(lambda: outputs.append(model(**inputs)))

    def results(output: Any) -> tuple[Any, Any]:
        weights = [x for x in model.parameters() if x.requires_grad]
        gradients = torch.autograd.grad(output.loss, weights, materialize_grads=True)
        return output.logits.detach(), torch.cat([x.flatten() for x in gradients])

    found = results(outputs.pop()), results(model(**inputs))
    wide = {key: x.double() if _is_float(x) else x for key, x in inputs.items()}
    exact = results(model.double()(**wide))
    errors = [(each[i] - exact[i]).norm() / exact[i].norm() for i in range(2) for each in found]
    return [name, *(f"{error:.1e}" for error in errors), " ".join(explanation.fallbacks)]


def _is_float(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and bool(x.is_floating_point())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default=best_device())
    parser.add_argument("--models", nargs="+", choices=ALL_MODELS, default=list(MODELS))
    parser.add_argument("--phases", nargs="+", choices=PHASES, default=PHASES)
    parser.add_argument("--first-calls", action="store_true", help="time cold first calls instead")
    parser.add_argument("--published", action="store_true", help="check published weights instead")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases compile at once")
    arguments = parser.parse_args()
    device = arguments.device
    cases = [Case(name, phase, device) for name in arguments.models for phase in arguments.phases]
    print(f"{fw.device_name(device)}; PyTorch {torch.__version__}")
    if arguments.published:
        headers = ["", "logits' error", "eager's", "gradients' error", "eager's", "in ATen"]
        print(report.markdown(headers, [published_errors(x, device) for x in arguments.models]))
        return 0
    if arguments.first_calls:
        print(first_call_table(cases))
        return 0
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(report.RESULTS.parent / "torch-compile")
    timings = time_cases(cases, arguments.jobs)
    print(timing_table(timings))
    report.write_json(
        report.RESULTS / f"models-{device}.json", {"rows": list(map(asdict, timings))}
    )
    return len(timings) < len(cases)


if __name__ == "__main__":
    sys.exit(main())
