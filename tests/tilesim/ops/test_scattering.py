"""Gathers and scatters by elements and by coordinates, one-hot vectors and triangles."""

import operator

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate, folded
from tilesim import ops

rng = np.random.default_rng(0)
COMBINE = {
    "none": lambda old, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": np.maximum,
    "min": np.minimum,
}


def numbers(*shape):
    """Their sums and products are exact in any order."""
    return rng.choice(np.float32([-2, -1, -0.5, 0.5, 1, 2]), shape)


def indices(size, *shape):
    return rng.integers(-size, size, shape, np.int32)


def coordinates(sizes, *shape):
    return np.stack([indices(size, *shape) for size in sizes], -1)


def check(function, expected, x, index, *updates):
    """With the index as an input, as a constant, and folded on the host."""
    for found in (
        evaluate(function, x, index, *updates),
        evaluate(function, x, index, *updates, tiles=5, strategy="linear"),
        evaluate(lambda x, *updates: function(x, index, *updates), x, *updates),
        folded(function, x, index, *updates),
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


def scattered(x, places, updates, reduction):
    result = x.copy()
    for place, update in zip(places, updates):
        result[place] = COMBINE[reduction](result[place], update)
    return result


def element_places(index, axis):
    return [(*at[:axis], index[at], *at[axis + 1 :]) for at in np.ndindex(index.shape)]


ELEMENT_SHAPES = [
    ((700,), (900,), 0),
    ((3,), (900,), 0),
    ((6, 40, 5), (6, 70, 5), 1),
    ((9, 7, 5), (20, 4, 3), 0),
    ((9, 7), (1, 3), 1),
    ((4, 3), (0, 3), 0),
    ((0, 3), (0, 2), 1),
]


@pytest.mark.parametrize(("shape", "picks", "axis"), ELEMENT_SHAPES)
def test_gather_elements(shape, picks, axis):
    x, index = numbers(*shape), indices(shape[axis], *picks)
    expected = np.float32([x[place] for place in element_places(index, axis)]).reshape(picks)
    check(lambda x, index: ops.gather_elements(x, index, axis), expected, x, index)


@pytest.mark.parametrize(("shape", "picks"), [((5, 9, 4), (5, 3, 1)), ((1, 9, 4), (6, 2, 4))])
def test_take_along_axis_broadcasts(shape, picks):
    x, index = numbers(*shape), indices(9, *picks)
    check(lambda x, i: ops.take_along_axis(x, i, 1), np.take_along_axis(x, index, 1), x, index)


@pytest.mark.parametrize("reduction", COMBINE)
@pytest.mark.parametrize(("shape", "picks", "axis"), ELEMENT_SHAPES)
def test_scatter_elements(shape, picks, axis, reduction):
    x, index, updates = numbers(*shape), indices(shape[axis], *picks), numbers(*picks)
    expected = scattered(x, element_places(index, axis), updates.ravel(), reduction)
    check(lambda *xs: ops.scatter_elements(*xs, axis, reduction), expected, x, index, updates)


@pytest.mark.parametrize("reduction", ["add", "max"])
def test_an_expanded_index_moves_rows_of_halves_and_keeps_nan(reduction):
    x, index = np.float16(numbers(20, 12)), indices(20, 300, 1)
    updates = np.float16(numbers(300, 12))
    x[3, 3] = updates[7, 7] = np.nan

    def scatter(x, index, updates):
        return ops.scatter_elements(x, ops.broadcast_to(index, (300, 12)), updates, 0, reduction)

    expected = scattered(x, index[:, 0], updates, reduction)
    np.testing.assert_array_equal(evaluate(scatter, x, index, updates), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "count", "depth", "batch"),
    [
        ((30, 20, 6), (5, 40), 2, 0),
        ((4, 3), (), 2, 0),
        ((5, 8, 9), (5, 7), 1, 1),
        ((4, 3), (0,), 1, 0),
    ],
)
def test_gather_nd(shape, count, depth, batch):
    x, index = numbers(*shape), coordinates(shape[batch : batch + depth], *count)
    picked = [x[(*at[:batch], *index[at])] for at in np.ndindex(count)]
    expected = np.float32(picked).reshape(count + shape[batch + depth :])
    check(lambda x, index: ops.gather_nd(x, index, batch), expected, x, index)


@pytest.mark.parametrize("reduction", ["none", "add", "min"])
@pytest.mark.parametrize(
    ("shape", "count", "depth"), [((7, 5, 6), (5, 40), 2), ((4, 3), (), 2), ((9, 40), (2, 3), 1)]
)
def test_scatter_nd(shape, count, depth, reduction):
    x, index = numbers(*shape), coordinates(shape[:depth], *count)
    updates = numbers(*count, *shape[depth:])
    places = map(tuple, index.reshape(-1, depth))
    expected = scattered(x, places, updates.reshape(-1, *shape[depth:]), reduction)
    check(lambda *xs: ops.scatter_nd(*xs, reduction), expected, x, index, updates)


def profile_of(function, *specs):
    g = ts.Graph()
    g.output("y", function(*(g.input(f"x{i}", *spec) for i, spec in enumerate(specs))))
    return ts.compile(g).profile


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.gather(x, [[6, 4], [2, 0]]),
        lambda x: ops.gather(x, [-1, 5, 5], axis=1),
        lambda x: ops.gather_elements(x, np.tile(np.int32([3, 0, 1, 2]), (8, 1)), 1),
        lambda x: ops.gather_nd(x, [[0, 0], [1, 1], [2, 2], [7, 0]]),
        lambda x: ops.scatter_nd(x, [[2], [3]], x[6:]),
    ],
)
def test_constant_indices_give_views(function):
    kinds = {step.kind for step in profile_of(function, ((8, 6), "float32")).steps}
    assert kinds == {"stream_in", "stream_out"}


def test_a_sum_over_edges_into_zeros_costs_what_scatter_add_does():
    def as_exported(messages, target):
        zeros = ops.broadcast_to(messages.graph.constant("zero", np.float32(0)), (20_000, 64))
        index = ops.broadcast_to(target[:, None], messages.shape)
        return ops.scatter_elements(zeros, index, messages, reduction="add")

    specs = ((100_000, 64), "float32"), ((100_000,), "int64")
    direct = profile_of(lambda messages, target: ops.scatter_add(messages, target, 20_000), *specs)
    assert profile_of(as_exported, *specs).cycles == direct.cycles


@pytest.mark.parametrize(
    ("function", "index"),
    [
        (lambda x, index: ops.gather_elements(x, index), (1000, 512)),
        (lambda x, index: ops.gather_nd(x, index), (200_000, 2)),
        (lambda x, i: ops.scatter_elements(x, i, ops.cast(i, x.dtype), 0, "max"), (9000, 512)),
        (lambda x, index: ops.scatter_nd(x, index, x[:3000]), (3000, 1)),
    ],
)
def test_large_tables_fit(function, index):
    assert profile_of(function, ((20_000, 512), "float32"), (index, "int32")).fits


@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (lambda x, index: ops.gather_elements(x, index), r"\[-4, 4\)"),
        (lambda x, index: ops.gather_nd(x, index), r"\[-4, 4\) x \[-3, 3\)"),
        (lambda x, index: ops.scatter_elements(x, index, x[:3, :2], 1), r"\[-3, 3\)"),
        (lambda x, index: ops.scatter_nd(x, index, x[0], "add"), r"\[-4, 4\) x \[-3, 3\)"),
    ],
)
def test_an_index_out_of_range_is_refused_with_its_position(function, rule):
    index = np.int32([[0, 1], [1, -5], [2, 0]])
    with pytest.raises(
        ts.Error, match=rf"'x1' holds -5 at \[1, 1\], but an index must be in {rule}"
    ):
        evaluate(function, numbers(4, 3), index)


def test_a_coordinate_may_not_spill_into_the_next_row():
    with pytest.raises(ts.Error, match=r"'x1' holds 3 at \[0, 1\]"):
        evaluate(ops.gather_nd, numbers(4, 3), np.int32([[0, 3]]))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_counts_from_the_end_and_is_all_off_out_of_range(axis):
    index = np.int32([[0, 3, -1], [4, -5, -4]])
    expected = np.float32(
        [[5, 2, 2, 2], [2, 2, 2, 5], [2, 2, 2, 5], [2] * 4, [2] * 4, [5, 2, 2, 2]]
    )
    expected = np.moveaxis(expected.reshape(2, 3, 4), -1, axis)
    for run in (evaluate, folded):
        found = run(lambda index: ops.one_hot(index, 4, axis, (2.0, 5.0)), index)
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("name", ["tril", "triu"])
@pytest.mark.parametrize(("shape", "k"), [((2, 5, 7), 1), ((7, 5), -2), ((3, 3), 9), ((0, 2), 0)])
def test_triangles(name, shape, k):
    x = numbers(*shape)
    for run in (evaluate, folded):
        found = run(lambda x: getattr(ops, name)(x, k), x)
        np.testing.assert_array_equal(found, getattr(np, name)(x, k), strict=True)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.gather_elements(x, [0]), "must have the rank of 'x'"),
        (lambda x: ops.gather_elements(x, [[0] * 4]), "no longer on any axis but 0"),
        (lambda x: ops.take_along_axis(x, [[0], [0]]), "broadcast together"),
        (lambda x: ops.gather_nd(x, [0, 0, 0]), "1 to 2 coordinates"),
        (lambda x: ops.gather_nd(x, [[0]], 1), "the same first 1 axes"),
        (lambda x: ops.gather_nd(x, x), "integer dtype"),
        (lambda x: ops.scatter_nd(x, [[0]], x), r"must be float32 \(1, 3\)"),
        (lambda x: ops.scatter_nd(x, [[0]], x[:1], "mean"), "reduction"),
        (lambda x: ops.one_hot(x, 3), "integer dtype"),
        (lambda x: ops.tril(x[0]), "rank 2 or more"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (4, 3), "float32"))
