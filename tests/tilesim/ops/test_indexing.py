"""Gather and scatter-add."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle, references
from tests.support.running import evaluate
from tilesim import ops


@pytest.mark.parametrize("tiles", [1, 7, 200])
@pytest.mark.parametrize(
    ("shape", "picks", "axis"),
    [((3000, 5), (40,), 0), ((4, 9, 6), (5, 3), 1), ((6, 70), (), -1), ((5, 2), (0,), 0)],
)
def test_gather_is_numpys_take_bit_for_bit(shape, picks, axis, tiles):
    rng = np.random.default_rng(0)
    table = rng.integers(2**32, size=shape, dtype=np.uint32).view(np.float32)
    index = rng.integers(-shape[axis], shape[axis], picks, np.int32)
    found = evaluate(lambda x, i: ops.gather(x, i, axis), table, index, tiles=tiles)
    expected = np.take(table, index, axis)
    assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())


@pytest.mark.parametrize("tiles", [1, 7, 200])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize(
    ("shape", "size"), [((5000,), 2), ((60, 3, 7), 300), ((0, 4), 3), ((0, 4), 0)]
)
def test_scatter_add_sums_rows(shape, size, dtype, tiles):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 4, shape).astype(dtype)
    index = rng.integers(0, max(size, 1), len(x), np.int32)
    found = evaluate(lambda x, i: ops.scatter_add(x, i, size), x, index, tiles=tiles)
    np.testing.assert_array_equal(found, references.scatter_add(x, index, size), strict=True)


def test_a_gathered_table_is_created_as_a_grid():
    g = ts.Graph()
    g.output("y", ops.gather(g.input("table", (400, 64), "float32"), [3, 1, 399]))
    tiles = oracle.owners(ts.compile(g, ts.Target.named("mk2", tiles=16)).layout("table"))
    assert len(np.unique(tiles)) > 1
    for tile in np.unique(tiles):
        held = tiles == tile
        assert np.array_equal(held, np.outer(held.any(axis=1), held.any(axis=0)))


@pytest.mark.parametrize(
    ("apply", "value", "allowed"),
    [
        (ops.gather, 50, r"\[-50, 50\)"),
        (ops.gather, -51, r"\[-50, 50\)"),
        (lambda x, index: ops.scatter_add(x, index, 9), 9, r"\[0, 9\)"),
        (lambda x, index: ops.scatter_add(x, index, 9), -1, r"\[0, 9\)"),
    ],
)
def test_a_bad_index_is_refused_and_the_plan_still_runs(apply, value, allowed):
    g = ts.Graph()
    g.output("y", apply(g.input("x", (50, 4), "float32"), g.input("picks", (50,), "int32")))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=8))
    x, picks = np.ones((50, 4), np.float32), np.arange(50, dtype=np.int32) % 9
    with pytest.raises(ts.Error, match=rf"'picks' holds {value} at \[37\].*{allowed}"):
        plan.run({"x": x, "picks": np.where(np.arange(50) == 37, value, picks)})
    expected = x[picks] if apply is ops.gather else references.scatter_add(x, picks, 9)
    assert np.array_equal(plan.run({"x": x, "picks": picks})["y"], expected)


def test_the_position_of_a_bad_index_has_the_rank_of_its_tensor():
    index = np.zeros((3, 4), np.int32)
    index[2, 1] = 5
    with pytest.raises(ts.Error, match=r"holds 5 at \[2, 1\]"):
        evaluate(ops.gather, np.ones(5, np.float32), index)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.gather(x, x), "integer dtype"),
        (lambda x: ops.gather(x, [0.5]), "0.5 .*does not fit int32"),
        (lambda x: ops.gather(x, [0], axis=2), "axis 2 is out of range"),
        (lambda x: ops.gather(x[:0], [0]), "no rows to pick"),
        (lambda x: ops.scatter_add(x, [0, 1], 4), "one entry for each row"),
        (lambda x: ops.scatter_add(x, [0, 0, 0], 0), "size is 0"),
        (lambda x: ops.scatter_add(x, [0, 0, 0], -1), "at least 0"),
        (lambda x: ops.scatter_add(x > 0, [0, 0, 0], 1), "is bool"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3, 2), "float32"))
