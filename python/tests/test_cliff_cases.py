import math

import numpy as np
import pytest

from cliff_cases import make_case


@pytest.mark.parametrize("sector", [32, 64])
def test_the_floor_counts_the_sectors_that_hold_elements(sector):
    for number in range(300):
        case = make_case(seed=0, number=number, traffic=200_000)
        for operand in case.operands:
            positions = np.arange(math.prod(operand.array_shape)).reshape(operand.array_shape)
            view = positions[operand.slices].transpose(operand.axes)
            assert np.broadcast_shapes(view.shape, case.shape) == case.shape
            sectors = np.unique((view + operand.misalignment) * operand.itemsize // sector)
            assert operand.bytes_touched(sector) == sector * len(sectors), str(operand)
