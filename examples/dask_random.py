"""A fused function over a random array, on Dask's distributed scheduler.

Each worker evaluates its own slice of one random expression. The workers share nothing but the
seed, and any chunking gives the bits that a single process gives.
"""

from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client

import fusewise as fw

SHAPE = (1000, 1234)
SEED = 2024


def noise() -> fw.Expr:
    return fw.random.normal(SHAPE, seed=SEED)


@fw.fuse
def activation(x: fw.Expr) -> fw.Expr:
    return fw.gelu(x) * fw.tanh(3 * x + 1)


def noise_block(block_info: dict[None, Any]) -> np.ndarray:
    """It costs only this block, however large the whole array is."""
    window = tuple(slice(*bounds) for bounds in block_info[None]["array-location"])
    return np.asarray(fw.eval(noise()[window]))


def in_chunks(chunks: Any) -> da.Array:
    like = np.empty((0, 0), np.float32)
    grid = da.core.normalize_chunks(chunks, SHAPE)
    return da.map_blocks(noise_block, chunks=grid, meta=like).map_blocks(activation, meta=like)


def main() -> None:
    expected = np.asarray(activation(fw.eval(noise())))
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for chunks in [(250, -1), (-1, 100), (333, 517), ((1, 998, 1), (3, 1, 1230))]:
            if in_chunks(chunks).compute().tobytes() != expected.tobytes():
                raise SystemExit(f"Chunks of {chunks} give other bits than one process.")
            print(f"Chunks of {chunks} give the same bits as one process.")


if __name__ == "__main__":
    main()
