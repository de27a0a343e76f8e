"""A Dask array whose chunks are fusewise tensors, on a local cluster of processes.

Fused functions run on each chunk, and the chunks travel between the workers as tensors.
"""

from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client

import fusewise as fw


def join(chunks: list[fw.Tensor], axis: int = 0) -> fw.Tensor:
    return fw.eval(fw.concat(chunks, axis))


def teach_dask() -> None:
    """Each process that joins chunks must be told how."""
    da.dispatch.concatenate_lookup.register(fw.Tensor, join)


@fw.fuse
def standardize(x: fw.Expr) -> fw.Expr:
    return (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)


@fw.fuse
def gate(x: fw.Expr, y: fw.Expr) -> fw.Expr:
    return fw.silu(x) * y


def pipeline(x: fw.Tensor) -> Any:
    like = fw.empty((0, 0))
    tiles = da.from_array(x, chunks=(100, 64), asarray=False, meta=like)
    # Dask's other method of rechunking makes NumPy arrays.
    rows = tiles.rechunk((50, -1), method="tasks").map_blocks(standardize, meta=like)
    return da.map_blocks(gate, rows, rows[::-1], meta=like).compute()


def main() -> None:
    x = fw.asarray(np.random.default_rng(0).standard_normal((400, 256), np.float32))
    rows = standardize(x)
    expected = gate(rows, rows[::-1])

    teach_dask()
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        client.run(teach_dask)
        result = pipeline(x)
    if not isinstance(result, fw.Tensor) or not fw.all(result == expected):
        raise SystemExit("The cluster gives other values than one process.")
    print("The cluster gives the same values as one process.")


if __name__ == "__main__":
    main()
