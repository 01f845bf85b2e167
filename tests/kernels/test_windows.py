"""Every path of the window vertices. On one tile a vertex gets the whole problem."""

import numpy as np
import pytest

from tests.support import references
from tests.support.running import evaluate
from tests.support.samples import whole_numbers
from tilesim import ops

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float16"])


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        *zip(range(1, 8), (1, 7, 8, 9, 16, 31, 33), (41, 32, 17, 16, 15, 8, 1)),
        (13, 1024, 9),
        (7, 1025, 24),
        (8, 2100, 19),
    ],
)
def test_register_blocks_and_panels_of_a_matmul(dtype, rows, depth, columns):
    a, b = (whole_numbers(*shape, dtype=dtype) for shape in ((2, rows, depth), (2, depth, columns)))
    expected = (a.astype(float) @ b).astype(dtype)
    np.testing.assert_array_equal(evaluate(ops.matmul, a, b, tiles=1), expected, strict=True)


@pytest.mark.parametrize(
    ("image", "kernels", "strides", "padding", "dilations", "groups"),
    [
        pytest.param((2, 5, 4, 3), (7, 5, 1, 1), (1, 1), (0, 0), (1, 1), 1, id="pointwise"),
        pytest.param((2, 5, 6, 5), (7, 5, 1, 1), (2, 2), (0, 0), (1, 1), 1, id="skipping"),
        pytest.param((1, 5, 3, 3), (7, 5, 1, 1), (2, 2), (0, 2), (1, 1), 1, id="padded 1x1"),
        pytest.param((2, 3, 9, 8), (18, 3, 3, 4), (2, 1), (1, 2), (1, 1), 1, id="joined taps"),
        pytest.param((1, 4, 9, 9), (6, 2, 3, 2), (1, 2), (2, 0), (2, 3), 2, id="dilated"),
        pytest.param((1, 250, 4, 5), (17, 250, 3, 3), (1, 1), (1, 1), (1, 1), 1, id="deep"),
        pytest.param((1, 130, 5, 5), (3, 130, 3, 3), (1, 1), (2, 2), (2, 2), 1, id="deep dilated"),
        pytest.param((1, 3, 9, 11), (9, 3, 2, 3), (4, 5), (9, 8), (7, 3), 1, id="sparse, padded"),
        pytest.param((2, 19, 6, 7), (19, 1, 3, 2), (2, 1), (1, 1), (1, 2), 19, id="depthwise"),
    ],
)
def test_unrolled_windows(dtype, image, kernels, strides, padding, dilations, groups):
    x, weight = (whole_numbers(*shape, dtype=dtype) for shape in (image, kernels))
    settings = strides, [padding] * 2, dilations, groups
    found = evaluate(lambda x, w: ops.conv(x, w, None, *settings), x, weight, tiles=1)
    np.testing.assert_array_equal(found, references.conv(x, weight, *settings), strict=True)
