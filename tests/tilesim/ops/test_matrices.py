"""Matmul, split over tiles and over time."""

import re

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate, run_on_garbage
from tilesim import ops


def operands(left, right, dtype="float32"):
    """Whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, shape).astype(dtype) for shape in (left, right))
    return {"a": a, "b": b}, np.asarray(a.astype(float) @ b).astype(dtype)


def planned(arrays, strategy="unwind", **target):
    g = ts.Graph()
    g.output("y", ops.matmul(*(g.input(name, a.shape, a.dtype) for name, a in arrays.items())))
    return ts.compile(g, ts.Target.named("mk2", **target), strategy)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((37, 50), (50, 41)),
        ((9,), (9,)),
        ((9,), (2, 9, 4)),
        ((3, 5, 9), (9,)),
        ((3, 1, 2, 5, 9), (4, 2, 9, 6)),
        ((4, 0), (0, 3)),
        ((0, 4), (4, 3)),
    ],
)
def test_shapes_follow_numpy(left, right, dtype):
    arrays, expected = operands(left, right, dtype)
    np.testing.assert_array_equal(evaluate(ops.matmul, *arrays.values()), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("tiles", "stages"), [(8, 1), (40, 2), (200, 3)])
def test_a_long_summed_axis_is_reduced_in_stages(tiles, stages, dtype):
    arrays, expected = operands((3, 400 * tiles), (400 * tiles, 5), dtype)
    plan = planned(arrays, tiles=tiles)
    kinds = [step.kind for step in plan.profile.steps]
    assert kinds[kinds.index("compute") :].count("copy") == stages
    np.testing.assert_array_equal(run_on_garbage(plan, arrays)["y"], expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("left", "right"), [((260, 192), (192, 300)), ((600, 160), (160, 200))])
def test_work_that_would_not_fit_is_done_in_passes(left, right, dtype):
    arrays, expected = operands(left, right, dtype)
    in_one_pass = planned(arrays, tiles=16).profile.max_tile_bytes
    plan = planned(arrays, tiles=16, bytes_per_tile=in_one_pass * 7 // 10)
    assert re.search(r"in \d+ passes", plan.explain("y"))
    assert plan.profile.fits
    np.testing.assert_array_equal(run_on_garbage(plan, arrays)["y"], expected, strict=True)


def test_both_operands_are_created_and_stored_once_and_evenly():
    plan = planned(operands((64, 64), (64, 64))[0], tiles=16)
    for name in "ab":
        assert "created by matmul" in plan.explain(name)
        assert plan.layout(name).tile_elements.tolist() == [256] * 16


def test_half_is_summed_in_float():
    ones = np.ones(4100, np.float16)
    assert evaluate(ops.matmul, ones, ones, tiles=1) == 4100


@pytest.mark.parametrize(
    ("left", "right", "dtype", "message"),
    [
        ((2, 3), (4, 2), "float32", "summed axis, found 3 and 4"),
        ((), (4, 2), "float32", "rank 1 or more"),
        ((2, 2, 3), (3, 3, 2), "float32", "do not broadcast"),
        ((2, 3), (3, 2), "bool", "is bool"),
    ],
)
def test_refusals(left, right, dtype, message):
    with pytest.raises(ts.Error, match=f"matmul: .*{message}"):
        planned({"a": np.zeros(left, dtype), "b": np.zeros(right, dtype)})


def test_passes_are_not_spent_on_operands_that_cannot_fit():
    arrays, _ = operands((500, 40), (40, 30), "float32")
    roomy, cramped = (planned(arrays, tiles=8, bytes_per_tile=n).profile for n in (600_000, 12_000))
    assert cramped.cycles < 1.5 * roomy.cycles
    assert cramped.max_tile_bytes < 1.05 * roomy.max_tile_bytes
