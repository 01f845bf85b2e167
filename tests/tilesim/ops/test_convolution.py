"""Convolution and pooling, split over tiles and over time."""

import re

import numpy as np
import pytest

import tilesim as ts
from tests.support import references
from tests.support.running import evaluate, run_on_garbage
from tests.support.samples import whole_numbers
from tilesim import ops
from tilesim.ops.windows import partitions

# The image, the kernels, then strides, padding, dilations and groups.
CONVOLUTIONS = {
    "plain": ((2, 12, 14, 13), (20, 12, 3, 3), (1, 1), [(1, 1), (1, 1)], (1, 1), 1),
    "stem": ((1, 3, 30, 31), (8, 3, 7, 7), (2, 2), [(3, 3), (3, 2)], (1, 1), 1),
    "skipping": ((1, 40, 11, 12), (9, 40, 1, 1), (2, 3), [(0, 0), (0, 0)], (1, 1), 1),
    "grouped": ((1, 12, 12, 9), (9, 4, 2, 3), (1, 2), [(0, 2), (3, 0)], (3, 2), 3),
    "depthwise": ((2, 21, 12, 12), (21, 1, 3, 3), (2, 1), [(1, 1), (1, 1)], (1, 1), 21),
    "multiplier": ((1, 5, 8, 8), (10, 1, 3, 3), (1, 1), [(0, 0), (0, 0)], (1, 1), 5),
    "mostly padding": ((1, 2, 2, 2), (3, 2, 2, 2), (1, 1), [(9, 9), (9, 9)], (1, 1), 1),
    "1-D": ((3, 6, 100), (17, 6, 5), (3,), [(4, 1)], (2,), 1),
    "1-D depthwise": ((1, 9, 100), (9, 1, 4), (1,), [(3, 0)], (1,), 9),
}


@pytest.mark.parametrize(("tiles", "dtype"), [(6, "float16"), (64, "float32")])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, tiles, dtype):
    image, kernels, *settings = CONVOLUTIONS[name]
    x, weight, bias = (
        whole_numbers(*shape, dtype=dtype) for shape in (image, kernels, kernels[:1])
    )
    found = evaluate(lambda *all: ops.conv(*all, *settings), x, weight, bias, tiles=tiles)
    expected = references.conv(x, weight, *settings) + bias.reshape(-1, *[1] * (x.ndim - 2))
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("name", ["plain", "stem", "1-D"])
def test_work_that_would_not_fit_is_done_in_passes(name):
    image, kernels, *settings = CONVOLUTIONS[name]
    x, weight = (whole_numbers(*shape) for shape in (image, kernels))
    g = ts.Graph()
    g.output("y", ops.conv(g.input("x", image, "float32"), weight, None, *settings))
    expected = references.conv(x, weight, *settings)
    # Room for the operands and the result, and for little else.
    room = (x.nbytes + weight.nbytes + expected.nbytes) // 3
    plan = ts.compile(g, ts.Target.named("mk2", tiles=4, bytes_per_tile=4400 + room))
    assert re.search(r"in \d+ passes", plan.explain("y"))
    assert "created by conv" in plan.explain("x")
    np.testing.assert_array_equal(run_on_garbage(plan, {"x": x})["y"], expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 11, 9, 10), ((3, 3), (2, 2), [(1, 1), (1, 1)], (1, 1))),
        ((1, 3, 12, 7), ((2, 3), (3, 1), [(0, 1), (2, 0)], (2, 2))),
        ((2, 5, 40), ((4,), (4,), [(0, 0)], (1,))),
    ],
)
def test_pooling(shape, settings):
    x = np.random.default_rng(0).standard_normal(shape, np.float32) - 3
    view, taps = references.windows(x, *settings, np.nan), tuple(range(x.ndim, 2 * x.ndim - 2))
    for pool, expected in (
        (lambda x: ops.max_pool(x, *settings), np.nanmax(view, taps)),
        (lambda x: ops.average_pool(x, *settings), np.nanmean(view, taps)),
        (
            lambda x: ops.average_pool(x, *settings, count_padding=True),
            np.nan_to_num(view).mean(taps),
        ),
    ):
        np.testing.assert_allclose(evaluate(pool, x), expected.astype(x.dtype), 1e-5, strict=True)


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (lambda x: ops.max_pool(x, 2), [2, 4]),
        (lambda x: ops.max_pool(x, 2, ceil_mode=True), [2, 4, 5]),
        (lambda x: ops.max_pool(x, 2, padding=1, ceil_mode=True), [1, 3, 5]),
        (lambda x: ops.average_pool(x, 2, ceil_mode=True, count_padding=True), [1.5, 3.5, 5]),
    ],
)
def test_ceil_mode_adds_a_window_only_if_it_starts_inside(pool, expected):
    assert evaluate(pool, np.array([[[1, 2, 3, 4, 5]]], np.float32)).tolist() == [[expected]]


def test_max_pool_keeps_nan():
    x = np.array([[[1, np.nan, np.nan, 2, 3, 4]]], np.float32)
    np.testing.assert_array_equal(
        evaluate(lambda x: ops.max_pool(x, 2), x), [[[np.nan, np.nan, 4]]]
    )


def test_a_half_average_does_not_overflow_in_its_sum():
    x = np.full((1, 2, 7, 7), 2000, np.float16)
    found = evaluate(lambda x: ops.average_pool(x, 7), x)
    np.testing.assert_array_equal(found, x[..., :1, :1], strict=True)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.conv(x, np.ones((2, 3, 1, 1))), "channels"),
        (lambda x: ops.conv(x, np.ones((3, 2, 1, 1)), groups=2), "dividing M"),
        (lambda x: ops.conv(x, np.ones((2, 4, 1))), "same rank"),
        (lambda x: ops.conv(x, np.ones((2, 4, 6, 1))), "window of 6 does not fit"),
        (lambda x: ops.conv(x, np.ones((2, 4, 1, 1), np.float16)), "share one dtype"),
        (lambda x: ops.conv(x, np.ones((2, 4, 1, 1)), [1, 2, 3]), r"bias .* not \(2,\)"),
        (lambda x: ops.conv(x, np.ones((2, 4, 1, 1)), strides=0), "strides must be at least 1"),
        (lambda x: ops.conv(x, np.ones((2, 4, 1, 1)), strides=10**30), "strides must be at most"),
        (lambda x: ops.max_pool(x[0, 0], 2), r"\[N, C\] and 1 to 3 more axes"),
        (lambda x: ops.max_pool(x, (2, 2, 2)), "one entry for each of 2 axes"),
        (lambda x: ops.max_pool(x, 2, padding=-1), "padding must be at least 0"),
        (lambda x: ops.average_pool(x > 0, 2), "average_pool: .*float16 or float32"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (1, 4, 5, 5), "float32"))


@pytest.mark.parametrize("passes", [2, 3])
@pytest.mark.parametrize(
    ("name", "axis"), [*(("plain", axis) for axis in "nby"), ("stem", "y"), ("depthwise", "g")]
)
def test_passes_along_each_axis(name, axis, passes, monkeypatch):
    monkeypatch.setattr(partitions, "plan", forced(axis, passes))
    image, kernels, *settings = CONVOLUTIONS[name]
    x, weight = (whole_numbers(*shape) for shape in ((5, *image[1:]), kernels))
    found = evaluate(lambda *both: ops.conv(*both, None, *settings), x, weight, tiles=6)
    np.testing.assert_array_equal(found, references.conv(x, weight, *settings), strict=True)


def test_passes_along_the_summed_channels_add_to_the_same_partials(monkeypatch):
    monkeypatch.setattr(partitions, "plan", forced("k", 3))
    x, weight = (whole_numbers(*shape) for shape in ((2, 48, 5, 5), (7, 48, 3, 3)))
    found = evaluate(lambda *both: ops.conv(*both, padding=1), x, weight, tiles=6)
    expected = references.conv(x, weight, (1, 1), [(1, 1), (1, 1)], (1, 1), 1)
    np.testing.assert_array_equal(found, expected, strict=True)


def forced(axis, passes):
    def plan(problem, site):
        ways = partitions.ways(problem, site, axis, passes)
        assert ways.passes > 1
        return ways.partition(ways.estimates.best())

    return plan
