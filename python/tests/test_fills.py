import numpy as np
import pytest

import fusewise as fw
from support import ALL_DTYPES, assert_same, counting, numpy_dtype


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_constants_and_the_identity(dtype, device):
    x = fw.eval(fw.ones((2, 3), dtype=dtype, device=device))
    assert_same(x, np.ones((2, 3), numpy_dtype(dtype)))
    assert_same(fw.zeros_like(x), np.zeros((2, 3), numpy_dtype(dtype)))
    assert_same(fw.full_like(x, 4), np.full((2, 3), 4, numpy_dtype(dtype)))
    assert_same(
        fw.identity((2, 3), dtype=dtype, device=device), np.eye(2, 3).astype(numpy_dtype(dtype))
    )


@pytest.mark.parametrize("arguments", [(5,), (2, 9), (9, -4, -3), (3, 1), (0, 1, 0.125), (2.5,)])
def test_arange(arguments, device):
    expected = np.arange(*arguments)
    assert_same(fw.arange(*arguments, dtype=expected.dtype, device=device), expected)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32"])
@pytest.mark.parametrize("endpoint", [True, False])
def test_linspace(dtype, endpoint, device):
    for count in (0, 1, 2, 1001):
        assert_same(
            fw.linspace(-7.3, 100.1, count, dtype=dtype, device=device, endpoint=endpoint),
            np.linspace(-7.3, 100.1, count, endpoint=endpoint, dtype=dtype),
        )


def test_fills_of_the_coordinates(device):
    shape = (2, 3, 4)
    i, j, k = np.indices(shape)
    assert_same(fw.coordinate(shape, 1, device=device), j)
    assert_same(fw.linear_fill(shape, 5, [100, -10, 1], device=device), 5 + 100 * i - 10 * j + k)
    assert_same(
        fw.sequential(shape, 1, 0.5j, fastest="first_index", device=device),
        (1 + 0.5j * np.arange(24).reshape(shape, order="F")).astype(np.complex64),
    )


def test_diagonals_and_triangles(device):
    array = counting(3, 4, 3)
    x = fw.asarray(array, device=device, copy=True)
    i, j, k = np.indices(array.shape)
    on = (i == j) & (j == k)
    assert_same(fw.diagonal_fill(array.shape, 2, -1, device=device), np.where(on, 2, -1))
    assert_same(fw.with_diagonal(x, 9), np.where(on, 9, array))
    assert_same(fw.with_off_diagonal(x, 9), np.where(on, array, 9))
    assert_same(fw.main_diagonal(x + 1), array[on] + 1)
    assert_same(fw.tril(x, k=-1), np.tril(array, -1))
    assert_same(fw.triu(x), np.triu(array))

    fw.main_diagonal(x)[:] = fw.arange(3) - 5
    array[on] = [-5, -4, -3]
    assert_same(x, array)


def test_a_fill_goes_into_a_view_of_any_librarys_array():
    array = np.zeros((2, 4), np.float32)
    fw.eval(fw.arange(2) + 1, out=array[:, ::-2])
    assert array.tolist() == [[0, 2, 0, 1]] * 2


def test_the_identity_of_a_number_is_square_as_in_numpy():
    assert np.array_equal(fw.identity(3), np.identity(3))
    assert np.array_equal(fw.identity((3,)), np.ones(3))
