"""Sum, mean and max, on one tile and across tiles."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate, run_on_garbage
from tilesim import layouts, ops


@pytest.mark.parametrize("tiles", [1, 20, 300])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("name", ["sum", "mean", "max"])
def test_reductions_equal_numpy(name, axis, tiles):
    x = np.random.default_rng(0).integers(-50, 9, (150, 5, 14)).astype(np.float32)
    keep = axis == 0
    found = evaluate(lambda x: getattr(ops, name)(x, axis, keep), x, tiles=tiles)
    np.testing.assert_allclose(found, getattr(np, name)(x, axis, keepdims=keep), 1e-6, strict=True)


def test_only_a_split_axis_is_reduced_across_tiles():
    def exchanged(axis):
        g = ts.Graph()
        x = g.input("x", (8, 50), "float32", layouts.blocked((8, 50), (8, 1)))
        g.output("y", ops.sum(x, axis))
        return ts.compile(g, ts.Target.named("mk2", tiles=8)).profile.exchange_bytes

    assert (exchanged(1), exchanged(0)) == (0, 7 * 50 * 4)


@pytest.mark.parametrize(("partials", "stages"), [(15, 1), (16, 2), (124, 2), (125, 3)])
def test_many_partials_are_reduced_in_stages(partials, stages):
    g, x = ts.Graph(), np.arange(partials, dtype=np.float32)
    g.output("y", ops.sum(g.constant("x", x, layouts.linear(x.shape, partials))))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=partials))
    assert sum(step.exchange_bytes > 0 for step in plan.profile.steps) == stages
    assert run_on_garbage(plan, {})["y"] == x.sum()


def test_sums_are_wider_than_their_terms():
    large = np.full(100, 2**31 - 1, np.int32)
    np.testing.assert_array_equal(evaluate(ops.sum, large), large.sum(), strict=True)
    halves = np.full(5000, 60_000, np.float16)
    np.testing.assert_array_equal(evaluate(ops.mean, halves), halves[0], strict=True)


@pytest.mark.parametrize(
    ("dtype", "total"), [("bool", "int64"), ("int8", "int64"), ("uint8", "uint64")]
)
def test_result_dtypes(dtype, total):
    x = ts.Graph().input("x", (3,), dtype)
    assert (ops.sum(x).dtype, ops.mean(x).dtype, ops.max(x).dtype) == (total, "float32", dtype)


def test_max_keeps_nan_and_the_lowest_values():
    x = np.full((3, 200), -np.inf, np.float32)
    x[1, 77], x[2, 0], x[2, 199] = np.nan, np.nan, 5
    np.testing.assert_array_equal(evaluate(lambda x: ops.max(x, 1), x), x.max(1))
    assert evaluate(ops.max, np.full(200, -(2**31), np.int32)) == -(2**31)


def test_empty_axes():
    x = np.zeros((0, 3), np.float32)
    assert evaluate(lambda x: ops.sum(x, 0), x).tolist() == [0, 0, 0]
    assert np.isnan(evaluate(ops.mean, x))
    assert evaluate(lambda x: ops.max(x, 1), x).shape == (0,)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.sum(x, 2), "axis 2 is out of range"),
        (lambda x: ops.mean(x, (1, -1)), "given twice"),
        (lambda x: ops.max(x[:0]), "no elements"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3, 2), "float32"))
