"""Converters of the elementwise ops and the reductions."""

from __future__ import annotations

import functools

import numpy as np

from tilesim.dtypes import BOOL, FLOAT, HALF, INT64
from tilesim.errors import Error
from tilesim.formats.onnx import values
from tilesim.formats.onnx.node import OnnxNode, converts
from tilesim.formats.onnx.reading import dtype_of
from tilesim.formats.onnx.values import Constant, Value, apply, cast, filled, where
from tilesim.ops.views.axes import distinct_axes

# The nodes that are one formula each, both when loading and when saving.
UNARY = {"Neg": "negative", "Abs": "abs", "Relu": "relu"}
OF_FLOATS = {
    "Cos": "cos",
    "Erf": "erf",
    "Exp": "exp",
    "Log": "log",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
BINARY = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}
COMPARISONS = {
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
}
LOGICAL = {"And": "minimum", "Or": "maximum", "Xor": "not_equal"}
VARIADIC = {"Sum": "add", "Max": "maximum", "Min": "minimum"}


def _of_kind(x: Value, kinds: str, wanted: str) -> Value:
    if x.dtype.kind not in kinds:
        raise Error(f"its operand {x.name!r} is {x.dtype}; it must be {wanted}")
    return x


def floats(x: Value) -> Value:
    return _of_kind(x, "f", "float16 or float32")


def widened(x: Value) -> Value:
    return cast(x, FLOAT) if floats(x).dtype == HALF else x


def _numbers(x: Value) -> Value:
    return _of_kind(x, "iuf", "of an integer or float type")


@converts(*UNARY)
def _unary(node: OnnxNode) -> Value:
    return apply(UNARY[node.op_type], _numbers(node[0]))


@converts(*OF_FLOATS)
def _of_floats(node: OnnxNode) -> Value:
    return apply(OF_FLOATS[node.op_type], floats(node[0]))


@converts(*BINARY)
def _binary(node: OnnxNode) -> Value:
    return apply(BINARY[node.op_type], _numbers(node[0]), node[1])


@converts(*COMPARISONS)
def _comparison(node: OnnxNode) -> Value:
    return apply(COMPARISONS[node.op_type], node[0], node[1])


@converts(*LOGICAL)
def _logical(node: OnnxNode) -> Value:
    return apply(LOGICAL[node.op_type], _of_kind(node[0], "b", "bool"), node[1])


@converts("Not")
def _not(node: OnnxNode) -> Value:
    return apply("equal", _of_kind(node[0], "b", "bool"), False)


@converts(*VARIADIC)
def _variadic(node: OnnxNode) -> Value:
    return functools.reduce(functools.partial(apply, VARIADIC[node.op_type]), node.variadic())


@converts("Mean")
def _mean(node: OnnxNode) -> Value:
    xs = node.variadic()
    return apply("divide", floats(functools.reduce(functools.partial(apply, "add"), xs)), len(xs))


@converts("Pow")
def _pow(node: OnnxNode) -> Value:
    """The exponent may have another dtype; the result has that of the base."""
    base, exponent = _numbers(node[0]), _numbers(node[1])
    if isinstance(exponent, Constant):
        if exponent.size == 1 and exponent.ndim <= base.ndim and exponent.array.item() == 2:
            return apply("square", base)
        if np.array_equal(exponent.distinct.astype(base.dtype), exponent.distinct):
            exponent = cast(exponent, base.dtype)
    if base.dtype == exponent.dtype:
        return apply("power", base, exponent)
    wide = FLOAT if "f" in (base.dtype.kind, exponent.dtype.kind) else INT64
    return cast(apply("power", cast(base, wide), cast(exponent, wide)), base.dtype)


@converts("Mod")
def _mod(node: OnnxNode) -> Value:
    a, b = _of_kind(node[0], "iu", "an integer"), node[1]
    rest = apply("subtract", a, apply("multiply", apply("divide", a, b), b))
    if node.flag("fmod") or a.dtype.kind == "u":
        return rest
    opposed = where(apply("less", b, 0), apply("greater", rest, 0), apply("less", rest, 0))
    return where(opposed, apply("add", rest, b), rest)


@converts("Floor", "Ceil")
def _rounded(node: OnnxNode) -> Value:
    x = floats(node[0])
    cut = cast(cast(x, INT64), x.dtype)
    passed, back = ("greater", "subtract") if node.op_type == "Floor" else ("less", "add")
    rounded = apply(back, cut, cast(apply(passed, cut, x), x.dtype))
    # Larger floats are whole already, and may not fit an integer.
    return where(apply("less", apply("abs", x), 2.0 ** np.finfo(x.dtype).nmant), rounded, x)


@converts("Reciprocal")
def _reciprocal(node: OnnxNode) -> Value:
    return apply("divide", filled(floats(node[0]), 1), node[0])


@converts("IsNaN")
def _is_nan(node: OnnxNode) -> Value:
    return apply("not_equal", node[0], node[0])


@converts("Gelu")
def _gelu(node: OnnxNode) -> Value:
    exact = node.choice("approximate", ("none", "tanh")) == "none"
    return apply("gelu" if exact else "gelu_tanh", floats(node[0]))


@converts("LeakyRelu", "PRelu")
def _leaky_relu(node: OnnxNode) -> Value:
    x = node[0]
    slope = node[1] if node.op_type == "PRelu" else filled(floats(x), node.number("alpha", 0.01))
    return where(apply("less", x, 0), apply("multiply", x, slope), x)


def _ramp(x: Value, slope: float, offset: float) -> Value:
    line = apply("multiply_add", floats(x), slope, offset)
    return apply("minimum", apply("relu", line), 1)


@converts("HardSigmoid")
def _hard_sigmoid(node: OnnxNode) -> Value:
    return _ramp(node[0], node.number("alpha", 0.2), node.number("beta", 0.5))


@converts("HardSwish")
def _hard_swish(node: OnnxNode) -> Value:
    return apply("multiply", node[0], _ramp(node[0], 1 / 6, 0.5))


@converts("Clip")
def _clip(node: OnnxNode) -> Value:
    x = node[0]
    for position, (name, formula) in enumerate((("min", "maximum"), ("max", "minimum")), 1):
        if node.opset < 11 and node.has(name):
            x = apply(formula, x, node.number(name))
        elif node.opset >= 11 and (bound := node.optional(position)) is not None:
            x = apply(formula, x, values.reshape(bound, ()))
    return x


@converts("Where")
def _where(node: OnnxNode) -> Value:
    return where(node[0], node[1], node[2])


@converts("Cast", "CastLike")
def _cast(node: OnnxNode) -> Value:
    dtype = dtype_of(node.integer("to")) if node.op_type == "Cast" else node[1].dtype
    if not issubclass(dtype.type, np.bool_ | np.integer | np.floating):
        raise Error(f"a cast to {'string' if dtype.kind == 'O' else dtype} is not supported")
    # These bear only on the 8-bit floats, which were just refused.
    node.flag("saturate")
    node.choice("round_mode", ("up", "down", "nearest"))
    return cast(node[0], dtype)


def _reduced_axes(node: OnnxNode) -> tuple[tuple[int, ...], bool]:
    """The axes, and whether they are kept."""
    since, rank = 13 if node.op_type == "ReduceSum" else 18, node[0].ndim
    axes = node.known_ints(1, "axes", [], since)
    only_given = node.opset >= since and node.flag("noop_with_empty_axes")
    chosen = distinct_axes("axes", axes if axes or only_given else range(rank), rank)
    return chosen, node.flag("keepdims", True)


@converts("ReduceSum", "ReduceMean")
def _reduce_sum(node: OnnxNode) -> Value:
    kind = "sum" if node.op_type == "ReduceSum" else "mean"
    return values.reduce(kind, _numbers(node[0]), *_reduced_axes(node))


@converts("ReduceSumSquare")
def _reduce_sum_square(node: OnnxNode) -> Value:
    return values.reduce("sum", apply("square", _numbers(node[0])), *_reduced_axes(node))


@converts("ReduceL2")
def _reduce_l2(node: OnnxNode) -> Value:
    total = values.reduce("sum", apply("square", widened(node[0])), *_reduced_axes(node))
    return cast(apply("sqrt", total), node[0].dtype)


def _largest(x: Value, axes: tuple[int, ...], keepdims: bool) -> Value:
    if all(x.shape[axis] for axis in axes):
        return values.reduce("max", x, axes, keepdims)
    lowest = -np.inf if x.dtype.kind == "f" else 0 if x.dtype == BOOL else np.iinfo(x.dtype).min
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    return filled(x, lowest, shape)


def _order_reversed(x: Value) -> Value:
    if x.dtype.kind == "f":
        return apply("negative", x)
    return apply("equal", x, False) if x.dtype == BOOL else apply("subtract", filled(x, -1), x)


@converts("ReduceMax")
def _reduce_max(node: OnnxNode) -> Value:
    return _largest(node[0], *_reduced_axes(node))


@converts("ReduceMin")
def _reduce_min(node: OnnxNode) -> Value:
    return _order_reversed(_largest(_order_reversed(node[0]), *_reduced_axes(node)))


@converts("ReduceProd")
def _reduce_prod(node: OnnxNode) -> Value:
    """No vertex has this, but shape arithmetic uses it."""
    array, (axes, keepdims) = node.known(0, "operand"), _reduced_axes(node)
    return Constant(node.graph, array.prod(axes, array.dtype, keepdims=keepdims))
