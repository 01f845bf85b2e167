"""Rounding, logic, trigonometry and activations: on tiles, when folded, and their gradients."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate
from tests.support.twins import ACTIVATIONS
from tests.tilesim.ops.test_elementwise import FLOATS, INTEGERS
from tilesim import ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

VALUES = np.concatenate([FLOATS, np.float32([0.5, 1.5, -0.5, 1e-6, -0.7, 2**23 + 1])])
SMOOTH = "reciprocal expm1 log1p tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh"
IN_NUMPY = [*SMOOTH.split(), "floor", "ceil", "trunc", "round", "sign", "isnan", "isinf"]
# Each has its settings, and its definition.
FUNCTIONS = {
    **{name: ((), getattr(np, name)) for name in IN_NUMPY},
    **ACTIVATIONS,
    "clip": ((-1.0, 2.0), np.clip),
    "mod": ((0.75,), np.mod),
    "fmod": ((0.75,), np.fmod),
}


def on_host(y, values):
    """`y` by each op's `evaluate`, which is how constants are folded."""
    if y in values:
        return values[y]
    if y.producer is None:
        return y.graph.constants[y]
    return y.producer.op.evaluate(*(on_host(each, values) for each in y.producer.inputs))


def one_op_both_ways(function, *arrays):
    g = ts.Graph()
    inputs = {g.input(f"x{i}", a.shape, a.dtype): a for i, a in enumerate(arrays)}
    y = function(*inputs)
    assert len(g.nodes) == 1
    return evaluate(function, *arrays), on_host(y, inputs)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_floats(name):
    settings, definition = FUNCTIONS[name]
    expected = definition(VALUES.astype(float), *settings)
    if expected.dtype != bool:
        expected = expected.astype(np.float32)
    for found in one_op_both_ways(lambda x: getattr(ops, name)(x, *settings), VALUES):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-30, strict=True)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if not name.startswith("is")])
def test_gradients_equal_differences(name):
    settings, definition = FUNCTIONS[name]
    x = np.array([-3.7, -1.3, -0.6, -0.2, 0.4, 0.8, 1.3, 2.2, 3.4])
    x = x[np.isfinite(definition(x, *settings))]
    arrays = [x, *(np.full_like(x, setting) for setting in settings)]
    g = ts.Graph()
    inputs = {g.input(f"x{i}", a.shape, "float32"): np.float32(a) for i, a in enumerate(arrays)}
    y = getattr(ops, name)(*inputs)
    grad = g.constant("grad", np.full(x.shape, 3, np.float32))
    for index in range(len(arrays)):
        above, below = list(arrays), list(arrays)
        above[index], below[index] = arrays[index] + 1e-6, arrays[index] - 1e-6
        expected = 3 * (definition(*above) - definition(*below)) / 2e-6
        found = on_host(y.producer.op.gradient(y.producer, grad, index), inputs)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, VALUES) for name in ("mod", "fmod")),
        *((name, INTEGERS) for name in ("mod", "fmod", "left_shift", "right_shift")),
        *((f"bitwise_{name}", INTEGERS) for name in ("and", "or", "xor")),
        *((f"logical_{name}", np.array([False, True])) for name in ("and", "or", "xor")),
        ("right_shift", INTEGERS.astype(np.uint8)),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_functions_of_all_pairs(name, values):
    expected = getattr(np, name)(values[:, None], values)
    for found in one_op_both_ways(getattr(ops, name), values[:, None], values):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, INTEGERS) for name in ("bitwise_not", "sign", "round")),
        ("bitwise_not", np.array([False, True])),
        ("logical_not", FLOATS),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_functions_of_other_dtypes(name, values):
    found = evaluate(getattr(ops, name), values)
    np.testing.assert_array_equal(found, getattr(np, name)(values), strict=True)


def test_floats_have_no_bits_to_work_on():
    with pytest.raises(ts.Error, match=r"bitwise_and: .*'x'.* float32; cast to one integer type"):
        ops.bitwise_and(ts.Graph().input("x", (3,), "float32"), 1)
