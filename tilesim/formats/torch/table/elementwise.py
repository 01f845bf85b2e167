"""Arithmetic, comparisons and logic, with torch's promotion of types."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import BOOL, FLOAT, HALF
from tilesim.formats.torch.call import Call, Number, converts
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.op import Elementwise, formula_named

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "abs absolute": ops.abs,
    "acos arccos": ops.arccos,
    "acosh arccosh": ops.arccosh,
    "asin arcsin": ops.arcsin,
    "asinh arcsinh": ops.arcsinh,
    "atan arctan": ops.arctan,
    "atanh arctanh": ops.arctanh,
    "bitwise_not": ops.bitwise_not,
    "cos": ops.cos,
    "cosh": ops.cosh,
    "erf special_erf": ops.erf,
    "erfc special_erfc": lambda x: 1 - ops.erf(x),
    "exp": ops.exp,
    "exp2 special_exp2": lambda x: ops.exp(x * math.log(2)),
    "expm1": ops.expm1,
    "hardsigmoid": lambda x: ops.hard_sigmoid(x, 1 / 6),
    "hardswish": ops.hard_swish,
    "log": ops.log,
    "log10": lambda x: ops.log(x) / math.log(10),
    "log1p": ops.log1p,
    "log2": lambda x: ops.log(x) / math.log(2),
    "log_sigmoid": lambda x: -ops.softplus(-x),
    "logical_not": ops.logical_not,
    "mish": ops.mish,
    "neg negative": ops.negative,
    "reciprocal": ops.reciprocal,
    "relu": ops.relu,
    "relu6": lambda x: ops.clip(x, 0, 6),
    "rsqrt": lambda x: ops.reciprocal(ops.sqrt(x)),
    "selu": ops.selu,
    "sigmoid special_expit": ops.sigmoid,
    "sign sgn": ops.sign,
    "silu": ops.silu,
    "sin": ops.sin,
    "sinh": ops.sinh,
    "sqrt": ops.sqrt,
    "square": ops.square,
    "tan": ops.tan,
    "tanh": ops.tanh,
}
ROUNDINGS = {"ceil": ops.ceil, "floor": ops.floor, "trunc fix": ops.trunc}
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "bitwise_and __and__": ops.bitwise_and,
    "bitwise_left_shift __lshift__": ops.left_shift,
    "bitwise_or __or__": ops.bitwise_or,
    "bitwise_right_shift __rshift__": ops.right_shift,
    "bitwise_xor __xor__": ops.bitwise_xor,
    "fmod": ops.fmod,
    "logical_and": ops.logical_and,
    "logical_or": ops.logical_or,
    "logical_xor": ops.logical_xor,
    "maximum clamp_min": ops.maximum,
    "minimum clamp_max": ops.minimum,
    "remainder": ops.mod,
}
COMPARISONS = {
    "eq": ops.equal,
    "ge greater_equal": ops.greater_equal,
    "gt greater": ops.greater,
    "le less_equal": ops.less_equal,
    "lt less": ops.less,
    "ne not_equal": ops.not_equal,
}


def _register(functions: dict[str, Any], converter_for: Callable[[Any], Any]) -> None:
    for names, function in functions.items():
        converts(*names.split())(converter_for(function))


def _compared(c: Call, relation: Callable[..., Tensor], a: Number, b: Number) -> Tensor:
    dtype = c.common_dtype(a, b)
    return relation(c.tensor(a, dtype), c.tensor(b, dtype))


_register(UNARY, lambda f: lambda c, x: f(c.tensor(x)))
_register(ROUNDINGS, lambda f: lambda c, x: f(x) if x.dtype.kind == "f" else x)
_register(BINARY, lambda f: lambda c, a, b: f(c.tensor(a), c.tensor(b)))
_register(COMPARISONS, lambda f: lambda c, a, b: _compared(c, f, a, b))


@converts("round")
def _round(c: Call, x: Tensor, decimals: int = 0) -> Tensor:
    if decimals:
        return ops.round(ops.cast(x, FLOAT) * 10.0**decimals) / 10.0**decimals
    return ops.round(x) if x.dtype.kind == "f" else x


@converts("isnan", "isinf")
def _classify(c: Call, x: Tensor) -> Tensor:
    if x.dtype.kind != "f":
        return ops.broadcast_to(c.tensor(False), x.shape)
    return ops.isnan(x) if c.name == "isnan" else ops.isinf(x)


def _operands(c: Call, *xs: Number) -> list[Tensor]:
    """torch keeps a plain number in float32 beside halves, which matters if half cannot hold it."""
    limits = np.finfo(HALF)
    sizes = [abs(x) for x in xs if not isinstance(x, Tensor) and x and math.isfinite(x)]
    is_held = all(float(limits.smallest_normal) <= size <= float(limits.max) for size in sizes)
    return [c.tensor(x, FLOAT if c.dtype == HALF and not is_held else None) for x in xs]


def _times(c: Call, x: Number, alpha: float) -> Number:
    if alpha == 1:
        return x
    return ops.multiply(*_operands(c, x, alpha)) if isinstance(x, Tensor) else x * alpha


@converts("add")
def _add(c: Call, a: Number, b: Number, alpha: float = 1) -> Tensor:
    add = ops.logical_or if c.dtype == BOOL else ops.add
    return add(*_operands(c, a, _times(c, b, alpha)))


@converts("sub", "subtract")
def _subtract(c: Call, a: Number, b: Number, alpha: float = 1) -> Tensor:
    return ops.subtract(*_operands(c, a, _times(c, b, alpha)))


@converts("rsub")
def _subtract_from(c: Call, a: Number, b: Number, alpha: float = 1) -> Tensor:
    return _subtract(c, b, a, alpha)


@converts("mul", "multiply")
def _multiply(c: Call, a: Number, b: Number) -> Tensor:
    multiply = ops.logical_and if c.dtype == BOOL else ops.multiply
    return multiply(*_operands(c, a, b))


@converts("div", "divide", "true_divide")
def _divide(c: Call, a: Number, b: Number, rounding_mode: str | None = None) -> Tensor:
    x, y = _operands(c, a, b)
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        x = x - ops.mod(x, y)
    if x.dtype.kind != "f":  # this cuts toward zero
        return Elementwise(formula_named("divide"), x.dtype)(x, y)
    return ops.round(x / y) if rounding_mode == "floor" else ops.trunc(x / y)


@converts("floor_divide")
def _floor_divide(c: Call, a: Number, b: Number) -> Tensor:
    return _divide(c, a, b, "floor")


@converts("pow")
def _power(c: Call, base: Number, exponent: Number) -> Tensor:
    x = c.tensor(base)
    match exponent:
        case 1:
            return x
        case 2:
            return ops.square(x)
        case 3:
            return ops.square(x) * x
        case 0.5:
            return ops.sqrt(x)
        case -0.5:
            return ops.reciprocal(ops.sqrt(x))
    return ops.power(x, c.tensor(exponent))


@converts("atan2", "arctan2")
def _angle(c: Call, y: Tensor, x: Tensor) -> Tensor:
    """The quotient is kept within 1, so that neither it nor its gradient overflows."""
    y, x = c.tensor(y), c.tensor(x)
    is_steep = ops.abs(y) > ops.abs(x)
    below = ops.where(is_steep, y, ops.where(ops.equal(x, 0), 1, x))
    angle = ops.arctan(ops.where(is_steep, x, y) / below)
    half_turn = ops.where(y < 0, c.tensor(-math.pi), math.pi)
    return ops.where(is_steep, half_turn / 2 - angle, ops.where(x < 0, angle + half_turn, angle))


@converts("clamp", "clip")
def _clamp(c: Call, x: Tensor, low: Number | None = None, high: Number | None = None) -> Tensor:
    return ops.clip(*(None if each is None else c.tensor(each) for each in (x, low, high)))  # type: ignore[arg-type]


@converts("where")
def _where(c: Call, test: Tensor, a: Number | None = None, b: Number | None = None) -> Any:
    if a is None or b is None:
        return [c.builder.constant(places) for places in np.nonzero(c.fixed(test))]
    return ops.where(test, c.tensor(a), c.tensor(b))


@converts("masked_fill")
def _masked_fill(c: Call, x: Tensor, mask: Tensor, value: Number) -> Tensor:
    return ops.where(mask, c.tensor(value), x)
