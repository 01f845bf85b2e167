"""Top-k, argmax, running totals and log-sum-exp, on rows that are split over tiles."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate, folded
from tilesim import ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
rng = np.random.default_rng(0)


def with_ties_and_nan(shape):
    x = rng.integers(-40, 40, shape).astype(np.float32)
    x[rng.random(shape) < 0.002] = np.nan
    return x


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 1001), 1), ((5, 7, 9), 1), ((40, 3), None), ((), None), ((0, 3), 1)]
)
def test_positions_of_extremes(shape, axis, name, last):
    x = with_ties_and_nan(shape)
    expected = getattr(np, name)(np.flip(x, axis) if last else x, axis, keepdims=True)
    if last:
        expected = np.size(x, axis) - 1 - expected
    for run in (evaluate, folded):
        found = run(lambda x: getattr(ops, name)(x, axis, True, last), x)
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(
    ("shape", "k", "tiles"),
    [
        ((3001, 2), 5, 16),
        ((3001, 1), 70, 37),
        ((2003, 1), 2003, 13),
        ((900, 3), 600, 64),
        ((9, 50), 4, 7),
        ((4, 2), 0, 2),
    ],
)
def test_top_k_is_a_stable_sort(shape, k, tiles, largest):
    x = with_ties_and_nan(shape)
    keys = np.nan_to_num(x, nan=np.inf)
    order = np.argsort(-keys if largest else keys, 0, stable=True)[:k]
    for output, expected in enumerate([np.take_along_axis(x, order, 0), order]):
        found = evaluate(lambda x, i=output: ops.top_k(x, k, 0, largest)[i], x, tiles=tiles)
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("name", ["min", "prod"])
@pytest.mark.parametrize("dtype", ["float32", "uint64"])
def test_minima_and_products_across_tiles(name, dtype):
    x = rng.choice([-1, 1, 2], (3, 2000), p=[0.495, 0.5, 0.005]).astype(dtype)
    x[0, 7] = np.nan if dtype == "float32" else 0
    for run in (evaluate, folded):
        found = run(lambda x: getattr(ops, name)(x, 1), x)
        np.testing.assert_array_equal(found, getattr(np, name)(x, 1), strict=True)
    assert evaluate(ops.prod, x[:0]) == 1


def test_hardmax_marks_the_first_maximum():
    found = evaluate(lambda x: ops.hardmax(x, 0), np.float32([[1, 5, 2], [3, 5, 1]]))
    np.testing.assert_array_equal(found, np.float32([[0, 1, 1], [1, 0, 0]]), strict=True)


@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((2, 3001), 1, "float32"),
        ((2, 700, 3), 1, "int32"),
        ((40, 5), 0, "float32"),
        ((0, 2), 0, "int32"),
    ],
)
def test_running_totals(shape, axis, dtype, name, exclusive, reverse):
    x = rng.choice([-1, 1], shape).astype(dtype)
    x[rng.random(shape) < 0.01] = 2
    flipped = (axis,) if reverse else ()
    running = np.cumulative_sum if name == "cumsum" else np.cumulative_prod
    totals = running(np.flip(x, flipped), axis=axis, include_initial=True)
    expected = np.flip(np.delete(totals, -1 if exclusive else 0, axis), flipped)
    for run in (evaluate, folded):
        found = run(lambda x: getattr(ops, name)(x, axis, exclusive, reverse), x)
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_running_sum_of_halves_does_not_stall():
    found = evaluate(ops.cumsum, np.ones((50, 100), np.float16))
    np.testing.assert_array_equal(found, np.arange(1, 5001).astype(np.float16), strict=True)


def test_logarithms_of_sums_neither_overflow_nor_lose_infinities():
    x = np.float32([[1000, 1001, 999], [-np.inf] * 3, [np.inf, 0, 1], [-3, 0, 2]])
    expected = np.logaddexp.reduce(x.astype(float), 1)
    np.testing.assert_allclose(evaluate(lambda x: ops.logsumexp(x, 1), x), expected, 1e-6)
    found = evaluate(ops.log_softmax, x[::3])
    np.testing.assert_allclose(found, (x - expected[:, None])[::3], 1e-6)
    assert evaluate(ops.logsumexp, x[:0]) == -np.inf


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: ops.cumsum(x, 0), np.cumsum),
        (lambda x: ops.logsumexp(x, 0, True), np.logaddexp.reduce),
        (ops.log_softmax, lambda x: x - np.logaddexp.reduce(x)),
    ],
)
def test_gradients(function, reference):
    x, weights = np.array([0.5, -1, 2]), np.float32([1, 2, 4])
    expected = [(reference(x + step) - reference(x - step)) * weights for step in np.eye(3) * 1e-6]
    found = evaluate(lambda x: ts.gradients(function(x) * weights, [x])[0], np.float32(x))
    np.testing.assert_allclose(found, np.sum(expected, 1) / 2e-6, 1e-4)


@pytest.mark.parametrize(
    "function",
    [ops.argmax, lambda x: ops.top_k(x, 50)[1], lambda x: ops.top_k(x, 400_000)[1], ops.cumsum],
)
def test_a_row_that_no_tile_could_hold_fits(function):
    g = ts.Graph()
    g.output("y", function(g.input("x", (2, 500_000), "float32")))
    assert ts.compile(g).profile.fits


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.top_k(x, 4), r"k is 4, but axis 1 of 'x' \(0, 3\) is shorter"),
        (lambda x: ops.argmax(x, 0), "no elements along axis 0"),
        (lambda x: ops.cumsum(x, 2), "axis"),
        (ops.logsumexp, "must be float16 or float32"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (0, 3), "int32"))
