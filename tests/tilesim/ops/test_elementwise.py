"""Elementwise ops against NumPy, and the layouts in which they run."""

import itertools
import math

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle
from tests.support.running import evaluate
from tilesim import layouts, ops
from tilesim.base.dtypes import NAMES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.3, -2.5, 7, 100, -100], np.float32)
INTEGERS = np.array([-(2**31), 2**31 - 1, 0, 1, -1, 2, -7, 31, 70_000], np.int32)
erf = np.vectorize(math.erf)
UNARY = {
    **{name: getattr(np, name) for name in ("negative", "abs", "square", "sqrt", "exp", "log")},
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": erf,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
}
ARITHMETIC = ["add", "subtract", "multiply", "maximum", "minimum"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions(name):
    expected = UNARY[name](FLOATS.astype(float)).astype(np.float32)
    found = evaluate(getattr(ops, name), FLOATS)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7, strict=True)


def test_approximate_gelu():
    x = np.linspace(-4, 4, 33, dtype=np.float32)
    expected = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(evaluate(lambda x: ops.gelu(x, True), x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *itertools.product([*ARITHMETIC, *COMPARISONS, "divide"], [FLOATS]),
        *itertools.product(["add", "multiply"], [FLOATS.astype(np.float16)]),
        *itertools.product([*ARITHMETIC, "greater"], [INTEGERS]),
        ("greater", INTEGERS.astype(np.uint64)),
        ("add", np.array([False, True])),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_binary_functions_on_all_pairs(name, values):
    found = evaluate(getattr(ops, name), values[:, None], values)
    np.testing.assert_array_equal(found, getattr(np, name)(values[:, None], values), strict=True)


def test_powers():
    found = evaluate(ops.power, FLOATS[:, None], FLOATS)
    np.testing.assert_allclose(found, FLOATS[:, None] ** FLOATS, rtol=1e-6, atol=1e-44, strict=True)
    exponents = INTEGERS[INTEGERS >= 0]
    found = evaluate(ops.power, INTEGERS[:, None], exponents)
    np.testing.assert_array_equal(found, INTEGERS[:, None] ** exponents, strict=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: 1 - 2 * -x / 4 + np.arange(12, dtype=np.float32) * x,
        lambda m, x: 3 / x,
        lambda m, x: m.where(x >= 0.3, x, -1),
        lambda m, x: m.where(x, 2, x),
        lambda m, x: m.clip(x, -1, 2),
        lambda m, x: m.clip(x, None, 0.5),
        lambda m, x: x[7] + x[8],
        lambda m, x: x[:0] * 2,
    ],
)
def test_operators_take_numbers_arrays_scalars_and_empty_tensors(formula):
    found = evaluate(lambda x: formula(ops, x), FLOATS)
    np.testing.assert_array_equal(found, formula(np, FLOATS), strict=True)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (FLOATS, "bool"),
        (FLOATS[3:], "int16"),
        (INTEGERS, "int16"),
        (INTEGERS, "float32"),
        (INTEGERS.astype(np.int16), "int32"),
        (INTEGERS.astype(np.uint8), "int64"),
        (INTEGERS.astype(np.uint64), "float16"),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_casts(values, dtype):
    found = evaluate(lambda x: ops.cast(x, dtype), values)
    np.testing.assert_array_equal(found, values.astype(dtype), strict=True)


@pytest.mark.parametrize("first", NAMES)
def test_promotion_is_numpys_with_float32_for_float64(first):
    def on_tile(array):
        return np.float32 if array.dtype == np.float64 else array.dtype

    g, array = ts.Graph(), np.ones(1, first)
    x = g.input("x", (1,), first)
    for second in NAMES:
        other = g.input(second, (1,), second)
        assert (x * other).dtype == on_tile(array * np.ones(1, second))
        assert (x < other).dtype == bool
    for number in (True, 2, 2.5, np.int16(2), np.float32(2)):
        assert (number * x).dtype == on_tile(number * array)
    assert ops.sqrt(x).dtype == on_tile(np.sqrt(array))
    assert (x / x).dtype == on_tile(array / array)


EVEN = layouts.blocked((8, 8), (4, 1))


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        pytest.param(
            EVEN,
            layouts.from_intervals((8, 8), [[(0, 60)], *([(i, i + 1)] for i in range(60, 64))]),
            id="the smaller maximum",
        ),
        pytest.param(
            layouts.from_intervals((8, 8), [[(0, 16)], *([(i, i + 12)] for i in (16, 28, 40, 52))]),
            EVEN,
            id="then more tiles",
        ),
        pytest.param(EVEN, layouts.blocked((8, 8), (1, 4)), id="then fewer runs"),
    ],
)
def test_the_output_takes_the_better_input_layout(better, worse):
    g = ts.Graph()
    a, b = g.input("a", (8, 8), "float32", better), g.input("b", (8, 8), "float32", worse)
    g.output("ab", a + b)
    g.output("ba", b + a)
    plan = ts.compile(g, ts.Target.named("mk2", tiles=8))
    assert plan.layout("ab") == plan.layout("ba") == better
    moving = oracle.owners(better) != oracle.owners(worse)
    assert plan.profile.exchange_bytes == 2 * 4 * moving.sum()


@pytest.mark.parametrize("explicit", [False, True])
def test_a_broadcast_layout_is_never_taken_and_a_multicast_counts_at_each_receiver(explicit):
    g, lopsided = ts.Graph(), layouts.from_intervals((8, 8), [[]] * 8 + [[(0, 40)], [(40, 64)]])
    row = g.input("row", (8,), "float32", layouts.linear((8,), 8))
    x = g.input("x", (8, 8), "float32", lopsided)
    g.output("y", (ops.broadcast_to(row, (8, 8)) if explicit else row) + x)
    plan = ts.compile(g, ts.Target.named("mk2", tiles=10))
    assert plan.layout("y") == lopsided
    assert explicit or plan.profile.exchange_bytes == 2 * 8 * 4


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: x + x[:2], r"add: .*'x' \(3,\).* do not broadcast"),
        (lambda x: x + 300, "300 does not fit uint8"),
        (lambda x: x + "1", "real numbers"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: x + ts.Graph().input("z", (), "uint8"), "'x' and 'z' belong to different"),
        (lambda x: ops.add(1, 2), "expected a Tensor"),
        (lambda x: -(x > 0), "is bool"),
        (lambda x: ops.cast(x, "float64"), "float64 is not supported"),
        (lambda x: bool(x > 0), "no value until it is run"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3,), "uint8"))


def test_signed_integers_and_uint64_are_compared_exactly():
    signed, unsigned = [2**60 + 1, -1, 2**60, 5], [2**60, 2**64 - 1, 2**60, 6]
    g = ts.Graph()
    a, b = g.input("a", (4,), "int64"), g.input("b", (4,), "uint64")
    for name, result in {"equal": ops.equal(a, b), "less": a < b, "turned": b <= a}.items():
        g.output(name, result)
    inputs = {"a": np.int64(signed), "b": np.uint64(unsigned)}
    results = ts.compile(g, ts.Target.named("mk2", tiles=2)).run(inputs)
    assert results["equal"].tolist() == [False, False, True, False]
    assert results["less"].tolist() == (~results["turned"]).tolist() == [False, True, False, True]
