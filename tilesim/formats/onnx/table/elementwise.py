"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import functools

import numpy as np

from tilesim import ops
from tilesim.dtypes import BOOL, FLOAT, INT64, DType
from tilesim.errors import Error
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.formulas import plain, writes
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    BOOLS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    apply,
    filled,
    floats,
    numbers,
    of_kind,
    same_dtype,
    scaled,
)
from tilesim.formats.onnx.reading import dtype_of
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.op import Elementwise, formula_named

plain("Abs", "abs", NUMBERS)
plain("Add", "add", NUMBERS)
plain("Cos", "cos", FLOATS)
plain("Div", "divide", NUMBERS)
plain("Equal", "equal", gives=BOOL)
plain("Erf", "erf", FLOATS)
plain("Exp", "exp", FLOATS)
plain("Greater", "greater", gives=BOOL)
plain("GreaterOrEqual", "greater_equal", gives=BOOL)
plain("Less", "less", gives=BOOL)
plain("LessOrEqual", "less_equal", gives=BOOL)
plain("Log", "log", FLOATS)
plain("Mul", "multiply", NUMBERS)
plain("Neg", "negative", NUMBERS)
plain("Sigmoid", "sigmoid", FLOATS)
plain("Sin", "sin", FLOATS)
plain("Sqrt", "sqrt", FLOATS)
plain("Sub", "subtract", NUMBERS)
plain("Tanh", "tanh", FLOATS)

LOGICAL = {"And": "minimum", "Or": "maximum", "Xor": "not_equal"}
VARIADIC = {"Sum": "add", "Max": "maximum", "Min": "minimum"}


@converts("Relu")
def _relu(node: OnnxNode) -> Tensor:
    return ops.relu(numbers(node[0]))


@writes("relu")
def _write_relu(w: Writer, dtype: DType, xs: list[str]) -> str:
    return w.node("Relu", *xs) if dtype.kind == "f" else w.node("Max", *xs, w.constant(0, dtype))


@writes("relu_gradient")
def _write_relu_gradient(w: Writer, dtype: DType, xs: list[str]) -> str:
    zero = w.constant(0, dtype)
    return w.node("Where", w.node("Greater", xs[1], zero), xs[0], zero)


@converts(*LOGICAL)
def _logical(node: OnnxNode) -> Tensor:
    return apply(LOGICAL[node.op_type], of_kind(node[0], BOOLS), node[1])


@converts("Not")
def _not(node: OnnxNode) -> Tensor:
    return ops.equal(of_kind(node[0], BOOLS), False)


@converts(*VARIADIC)
def _variadic(node: OnnxNode) -> Tensor:
    return functools.reduce(functools.partial(apply, VARIADIC[node.op_type]), node.variadic())


writes("maximum")(lambda w, dtype, xs: w.node("Max", *xs))
writes("minimum")(lambda w, dtype, xs: w.node("Min", *xs))
writes("not_equal")(lambda w, dtype, xs: w.node("Not", w.node("Equal", *xs)))
writes("multiply_add")(lambda w, dtype, xs: w.node("Add", w.node("Mul", *xs[:2]), xs[2]))


@converts("Mean")
def _mean(node: OnnxNode) -> Tensor:
    """Summed in float32, since the sum may overflow float16 although the mean does not."""
    xs = node.variadic()
    dtype = same_dtype(floats(xs[0]), *xs)
    total = functools.reduce(Elementwise(formula_named("add"), FLOAT), xs)
    return scaled(total, 1 / len(xs), dtype)


@converts("Pow")
def _pow(node: OnnxNode) -> Tensor:
    """The exponent may have another dtype; the result has that of the base."""
    base, exponent = numbers(node[0]), numbers(node[1])
    if (known := node.if_known(1)) is not None:
        if known.size == 1 and known.ndim <= base.ndim and known.item() == 2:
            return ops.square(base)
        if np.array_equal(known.astype(base.dtype), known):
            exponent = ops.cast(exponent, base.dtype)
    if base.dtype == exponent.dtype:
        return ops.power(base, exponent)
    wide = FLOAT if "f" in (base.dtype.kind, exponent.dtype.kind) else INT64
    return ops.cast(ops.power(ops.cast(base, wide), ops.cast(exponent, wide)), base.dtype)


writes("power")(lambda w, dtype, xs: w.node("Pow", *xs))
writes("square")(lambda w, dtype, xs: w.node("Mul", *xs, *xs))


@converts("Mod")
def _mod(node: OnnxNode) -> Tensor:
    a, b = of_kind(node[0], INTEGERS), node[1]
    rest = a - apply("divide", a, b) * b
    if node.flag("fmod") or a.dtype.kind == "u":
        return rest
    opposed = ops.where(b < 0, rest > 0, rest < 0)
    return ops.where(opposed, rest + b, rest)


@converts("Floor", "Ceil")
def _rounded(node: OnnxNode) -> Tensor:
    x = floats(node[0])
    cut = ops.cast(ops.cast(x, INT64), x.dtype)
    if node.op_type == "Floor":
        rounded = cut - ops.cast(cut > x, x.dtype)
    else:
        rounded = cut + ops.cast(cut < x, x.dtype)
    # Larger floats are whole already, and may not fit an integer.
    return ops.where(ops.abs(x) < 2.0 ** np.finfo(x.dtype).nmant, rounded, x)


@converts("Reciprocal")
def _reciprocal(node: OnnxNode) -> Tensor:
    return 1 / floats(node[0])


@converts("IsNaN")
def _is_nan(node: OnnxNode) -> Tensor:
    return ops.not_equal(node[0], node[0])


@converts("Gelu")
def _gelu(node: OnnxNode) -> Tensor:
    return ops.gelu(floats(node[0]), node.choice("approximate", ("none", "tanh")) == "tanh")


writes("gelu")(lambda w, dtype, xs: w.node("Gelu", *xs))
writes("gelu_tanh")(lambda w, dtype, xs: w.node("Gelu", *xs, approximate="tanh"))


@converts("LeakyRelu", "PRelu")
def _leaky_relu(node: OnnxNode) -> Tensor:
    x = node[0]
    slope = node[1] if node.op_type == "PRelu" else filled(floats(x), node.number("alpha", 0.01))
    return ops.where(x < 0, apply("multiply", x, slope), x)


def _ramp(x: Tensor, slope: float, offset: float) -> Tensor:
    line = apply("multiply_add", floats(x), slope, offset)
    return apply("minimum", apply("relu", line), 1)


@converts("HardSigmoid")
def _hard_sigmoid(node: OnnxNode) -> Tensor:
    return _ramp(node[0], node.number("alpha", 0.2), node.number("beta", 0.5))


@converts("HardSwish")
def _hard_swish(node: OnnxNode) -> Tensor:
    return apply("multiply", node[0], _ramp(node[0], 1 / 6, 0.5))


@converts("Clip")
def _clip(node: OnnxNode) -> Tensor:
    x = node[0]
    for position, (name, formula) in enumerate((("min", "maximum"), ("max", "minimum")), 1):
        if node.opset < 11 and node.has(name):
            x = apply(formula, x, node.number(name))
        elif node.opset >= 11 and (bound := node.optional(position)) is not None:
            x = apply(formula, x, ops.reshape(bound, ()))
    return x


@converts("Where")
def _where(node: OnnxNode) -> Tensor:
    condition, a, b = node.first(3)
    same_dtype(a, b)
    return ops.where(condition, a, b)


writes("where")(lambda w, dtype, xs: w.node("Where", *xs))


@converts("Cast", "CastLike")
def _cast(node: OnnxNode) -> Tensor:
    dtype = dtype_of(node.integer("to")) if node.op_type == "Cast" else node.spec(1).dtype
    if not issubclass(dtype.type, np.bool_ | np.integer | np.floating):
        raise Error(f"a cast to {'string' if dtype.kind == 'O' else dtype} is not supported")
    # These bear only on the 8-bit floats, which were just refused.
    node.flag("saturate")
    node.choice("round_mode", ("up", "down", "nearest"))
    return ops.cast(node[0], dtype)
