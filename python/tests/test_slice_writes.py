"""Assignments to slices inside a fused function, which runs them all as one plan."""

import numpy as np
import pytest

import fusewise as fw
from support import assert_same, counting

SHAPE = (14, 17)


def draw_steps(seed):
    """Each step adds one slice to another of its shape, or assigns it."""
    rng = np.random.default_rng(seed)

    def draw_slice(extent, count):
        step = rng.choice([1, 1, 2, 3] if seed % 2 else [1])
        step = step if (count - 1) * step < extent else 1
        first = rng.integers(extent - (count - 1) * step)
        last = first + (count - 1) * step
        if rng.random() < 0.2:
            return slice(last, first - 1 if first else None, -step)
        return slice(first, last + 1, step)

    steps = []
    for _ in range(rng.integers(2, 9)):
        counts = [rng.choice([1, 2, 5, 6, extent]) for extent in SHAPE]
        target, source = (tuple(map(draw_slice, SHAPE, counts)) for _ in range(2))
        steps.append((target, source, rng.random() < 0.5))
    return steps


@pytest.mark.parametrize("seed", range(60))
def test_overlapping_slices_agree_with_numpy(device, seed):
    def program(x):
        for target, source, adds in draw_steps(seed):
            x[target] = x[source] + (x[target] if adds else 1)
        return x[1::3, 2] * 2

    array = counting(*SHAPE, dtype="int32")
    x = fw.asarray(array, device=device, copy=True)
    assert_same(fw.fuse(program)(x), program(array))
    assert_same(x, array)


def copy_edges(u):
    u[0], u[-1] = u[1], u[-2]
    u[:, 0], u[:, -1] = u[:, 1], u[:, -2]


def test_boundary_conditions_copy_only_the_boundary(device):
    array = counting(1000, 1001, dtype="int32")
    u = fw.asarray(array, device=device, copy=True)
    plan = fw.prepare(copy_edges, u)
    assert plan.scratch_bytes < 100_000
    plan.run(u)
    copy_edges(array)
    assert_same(u, array)


def test_red_black_sweeps(device):
    def relax(u):
        for _ in range(2):
            for i, j in ((1, 1), (2, 2), (1, 2), (2, 1)):
                above, below = u[i - 1 : -2 : 2, j:-1:2], u[i + 1 :: 2, j:-1:2]
                u[i:-1:2, j:-1:2] = above + below - u[i:-1:2, j - 1 : -2 : 2]

    array = counting(41, 44, dtype="int32")
    u = fw.asarray(array, device=device, copy=True)
    fw.fuse(relax)(u)
    relax(array)
    assert_same(u, array)
