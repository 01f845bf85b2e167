"""Arithmetic, comparisons and casts."""

from __future__ import annotations

import functools

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import BOOL, FLOAT, INT64, DType
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.formulas import plain, writes
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    FLOATS,
    NUMBERS,
    apply,
    floats,
    numbers,
    same_dtype,
    scaled,
)
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.op import Elementwise, formula_named

plain("Abs", "abs", NUMBERS)
plain("Acos", "arccos", FLOATS)
plain("Acosh", "arccosh", FLOATS)
plain("Add", "add", NUMBERS)
plain("Asin", "arcsin", FLOATS)
plain("Asinh", "arcsinh", FLOATS)
plain("Atan", "arctan", FLOATS)
plain("Atanh", "arctanh", FLOATS)
plain("Ceil", "ceil", FLOATS)
plain("Cos", "cos", FLOATS)
plain("Cosh", "cosh", FLOATS)
plain("Div", "divide", NUMBERS)
plain("Equal", "equal", gives=BOOL)
plain("Erf", "erf", FLOATS)
plain("Exp", "exp", FLOATS)
plain("Floor", "floor", FLOATS)
plain("Greater", "greater", gives=BOOL)
plain("GreaterOrEqual", "greater_equal", gives=BOOL)
plain("Less", "less", gives=BOOL)
plain("LessOrEqual", "less_equal", gives=BOOL)
plain("Log", "log", FLOATS)
plain("Mul", "multiply", NUMBERS)
plain("Neg", "negative", NUMBERS)
plain("Reciprocal", "reciprocal", FLOATS)
plain("Round", "round", FLOATS)
plain("Sign", "sign", NUMBERS)
plain("Sin", "sin", FLOATS)
plain("Sinh", "sinh", FLOATS)
plain("Sqrt", "sqrt", FLOATS)
plain("Sub", "subtract", NUMBERS)
plain("Tan", "tan", FLOATS)
plain("Tanh", "tanh", FLOATS)

VARIADIC = {"Sum": "add", "Max": "maximum", "Min": "minimum"}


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
    if base.dtype.kind != "f" and exponent.dtype.kind == "f":
        raise Error(
            f"its base is {base.dtype}, and its exponent {exponent.name!r} is no whole constant."
            " The tiles' float32 would not give the exact integer; cast one to the other's type"
        )
    wide = FLOAT if base.dtype.kind == "f" else INT64
    return ops.cast(ops.power(ops.cast(base, wide), ops.cast(exponent, wide)), base.dtype)


writes("power")(lambda w, dtype, xs: w.node("Pow", *xs))
writes("square")(lambda w, dtype, xs: w.node("Mul", *xs, *xs))


@writes("reciprocal")
def _write_reciprocal(w: Writer, dtype: DType, xs: list[str]) -> str:
    return w.node("Div", w.constant(1, dtype), *xs)


@writes("expm1")
def _write_expm1(w: Writer, dtype: DType, xs: list[str]) -> str:
    """As `tanh(x / 2) * (exp(x) + 1)`, which keeps the digits of a small `x`."""
    half = w.node("Mul", *xs, w.constant(0.5, dtype))
    return w.node(
        "Mul", w.node("Tanh", half), w.node("Add", w.node("Exp", *xs), w.constant(1, dtype))
    )


@writes("log1p")
def _write_log1p(w: Writer, dtype: DType, xs: list[str]) -> str:
    """For a small `x` as `2 * atanh(x / (x + 2))`, which keeps its digits."""
    one, two = w.constant(1, dtype), w.constant(2, dtype)
    small = w.node("Mul", two, w.node("Atanh", w.node("Div", *xs, w.node("Add", *xs, two))))
    large = w.node("Log", w.node("Add", *xs, one))
    return w.node("Where", w.node("Less", w.node("Abs", *xs), one), small, large)


def _write_rounding(op_type: str, w: Writer, dtype: DType, xs: list[str]) -> str:
    return w.node(op_type if dtype.kind == "f" else "Identity", *xs)


writes("floor")(functools.partial(_write_rounding, "Floor"))
writes("ceil")(functools.partial(_write_rounding, "Ceil"))
writes("round")(functools.partial(_write_rounding, "Round"))


@writes("trunc")
def _write_trunc(w: Writer, dtype: DType, xs: list[str]) -> str:
    up, down = (_write_rounding(op_type, w, dtype, xs) for op_type in ("Ceil", "Floor"))
    return w.node("Where", w.node("Less", *xs, w.constant(0, dtype)), up, down)


@converts("Mod")
def _mod(node: OnnxNode) -> Tensor:
    return apply("fmod" if node.flag("fmod") else "mod", numbers(node[0]), node[1])


@writes("fmod")
def _write_fmod(w: Writer, dtype: DType, xs: list[str]) -> str:
    if dtype.kind == "f":
        return w.node("Mod", *xs, fmod=1)
    # Runtimes take integers' fmod through float64, which does not hold them all.
    return w.node("Sub", xs[0], w.node("Mul", w.node("Div", *xs), xs[1]))


@writes("mod")
def _write_mod(w: Writer, dtype: DType, xs: list[str]) -> str:
    if dtype.kind != "f":
        return w.node("Mod", *xs)
    rest = w.node("Mod", *xs, fmod=1)
    signs = w.node("Mul", w.node("Sign", rest), w.node("Sign", xs[1]))
    opposed = w.node("Less", signs, w.constant(0, dtype))
    return w.node("Where", opposed, w.node("Add", rest, xs[1]), rest)


@converts("Clip")
def _clip(node: OnnxNode) -> Tensor:
    x, bounds = node[0], dict[str, Tensor | float]()
    for position, (name, formula) in enumerate((("min", "maximum"), ("max", "minimum")), 1):
        if node.opset < 11 and node.has(name):
            bounds[formula] = node.number(name)
        elif node.opset >= 11 and (bound := node.optional(position)) is not None:
            bounds[formula] = ops.reshape(bound, ())
    if not bounds:
        return x
    return apply("clip" if len(bounds) == 2 else next(iter(bounds)), x, *bounds.values())


writes("clip")(lambda w, dtype, xs: w.node("Min", w.node("Max", *xs[:2]), xs[2]))


@converts("Where")
def _where(node: OnnxNode) -> Tensor:
    condition, a, b = node.first(3)
    same_dtype(a, b)
    return ops.where(condition, a, b)


writes("where")(lambda w, dtype, xs: w.node("Where", *xs))


@converts("Cast", "CastLike")
def _cast(node: OnnxNode) -> Tensor:
    dtype = node.dtype("to") if node.op_type == "Cast" else node.spec(1).dtype
    if not issubclass(dtype.type, np.bool_ | np.integer | np.floating):
        raise Error(f"a cast to {'string' if dtype.kind == 'O' else dtype} is not supported")
    # These bear only on the 8-bit floats, which were just refused.
    node.flag("saturate")
    node.choice("round_mode", ("up", "down", "nearest"))
    return ops.cast(node[0], dtype)
