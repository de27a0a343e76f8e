"""Calls whose time must grow no faster than their work, each at two sizes."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import fusewise as fw
from latency import Latency
from timing import seconds_per_call


@fw.fuse
def double_each(columns: list[fw.Expr]) -> list[fw.Expr]:
    return [column * 2 for column in columns]


@fw.fuse
def put_rows(x: fw.Expr, rows: list[fw.Expr]) -> fw.Expr:
    for row in rows:
        x = fw.put(x, row, 1, axis=0)
    return x


def run_growth(device: str) -> Iterator[Latency]:
    def measure(name: str, call: Callable[[], object]) -> Latency:
        call()
        return Latency(name, seconds_per_call(call, device) * 1e6)

    for count in (100, 4000):
        matrix = fw.eval(fw.zeros((64, count), device=device))
        columns = [matrix[:, i] for i in range(count)]
        call = functools.partial(double_each, columns, out=columns)
        yield measure(f"{count} columns of one matrix, in place", call)

    table = fw.eval(fw.zeros((10**6, 64), device=device))
    for count in (1, 2):
        rows = [fw.asarray(row, device=device) for row in range(count)]
        call = functools.partial(put_rows, table, rows, out=table)
        yield measure(f"{count} chained puts into (10^6, 64), in place", call)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        for count in (1, 4):
            fw.save_safetensors(path, {str(i): table for i in range(count)})
            load = functools.partial(fw.load_safetensors, path, device=device)
            yield measure(f"load_safetensors of {256 * count} MB from the page cache", load)
