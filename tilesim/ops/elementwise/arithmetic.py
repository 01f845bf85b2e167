"""Sums, products and powers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.graph.tensor import Tensor
from tilesim.kernels import lanes
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import Takes, applied, binary, unary
from tilesim.ops.elementwise.op import Formula
from tilesim.ops.elementwise.rounding import sign
from tilesim.ops.elementwise.transcendental import log

__all__ = [
    "abs",
    "add",
    "divide",
    "multiply",
    "multiply_add",
    "negative",
    "power",
    "reciprocal",
    "square",
    "subtract",
]


def _quotient(a: Array, b: Array) -> Any:
    """Integers are cut toward zero, and give 0 when divided by 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return a**b
    return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.abs(b))


negative = unary("negative", lambda x: -x, np.negative, lambda g, y, x: -g, takes=Takes.NUMBERS)
abs = unary("abs", lambda x: lanes.absolute(x), np.abs, lambda g, y, x: g * sign(x))
square = unary("square", lambda x: x * x, np.square, lambda g, y, x: g * x * 2)
add = binary("add", lambda a, b: a + b, np.add, lambda g, y, a, b: g, lambda g, y, a, b: g)
subtract = binary(
    "subtract",
    lambda a, b: a - b,
    np.subtract,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g,
    takes=Takes.NUMBERS,
)
multiply = binary(
    "multiply", lambda a, b: a * b, np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a
)
divide = binary(
    "divide",
    lambda a, b: a / b,
    _quotient,
    lambda g, y, a, b: g / b,
    lambda g, y, a, b: -g * y / b,
    takes=Takes.QUOTIENTS,
)
reciprocal = unary(
    "reciprocal",
    lambda x: x.constant(1) / x,
    lambda x: _quotient(np.ones_like(x), x),
    lambda g, y, x: -g * y * y,
    takes=Takes.NUMBERS,
)
power = binary(
    "power",
    lambda a, b: lanes.power(a, b),
    _power,
    # At a base of 0, these would otherwise multiply zero by infinity.
    lambda g, y, a, b: g * b * a ** where(equal(a, 0), abs(b - 1), b - 1),
    lambda g, y, a, b: g * y * log(where(equal(a, 0), 1, a)),
    takes=Takes.NUMBERS,
)
MULTIPLY_ADD = Formula(
    "multiply_add",
    lambda a, b, c: a * b + c,
    lambda a, b, c: a * b + c,
    [lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, lambda g, y, a, b, c: g],
)


def multiply_add(a: Any, b: Any, c: Any) -> Tensor:
    """`a * b + c` in one vertex."""
    return applied(MULTIPLY_ADD, a, b, c, takes=Takes.NUMBERS)
