"""exp, tanh and erf of a whole vector, where the C library takes one number at a time.

They are worked out in float64 to about ten digits, so nearly every result is the nearest float32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from tilesim.kernels import codegen
from tilesim.kernels.codegen import F64, I64
from tilesim.kernels.lanes import Lanes

# In float32 nothing changes beyond these.
EXP_LIMIT, TANH_LIMIT, ERF_LIMIT = 110, 10, 4
EXP_TERMS, ERF_DEGREE = 9, 22
FRACTION_BITS, EXPONENT_BIAS = 52, 1023
# Adding this rounds a number to an integer, and leaves that in the lowest bits as an exponent.
ROUNDER = 1.5 * 2**FRACTION_BITS + EXPONENT_BIAS


def exp(x: Lanes) -> Lanes:
    power, rest = _split_exponential(_widened(x, EXP_LIMIT))
    return _narrowed(power * (rest + 1), x)


def tanh(x: Lanes) -> Lanes:
    power, rest = _split_exponential(_widened(x.llvm("fabs"), TANH_LIMIT) * 2)
    less_one = power * rest + (power - 1)
    return _narrowed(less_one / (less_one + 2), x).llvm("copysign", x)


def erf(x: Lanes) -> Lanes:
    """erf(x) / x is a smooth function of x squared, which is here scaled to lie within ±1."""

    def ratio(scaled: Any) -> Any:
        at = ERF_LIMIT * np.sqrt((scaled + 1) / 2)
        return np.vectorize(math.erf)(at) / at

    series = np.polynomial.chebyshev
    coefficients = series.cheb2poly(series.chebinterpolate(ratio, ERF_DEGREE)).tolist()
    wide = _widened(x, ERF_LIMIT)
    return _narrowed(wide * _polynomial(wide * wide * (2 / ERF_LIMIT**2) - 1, coefficients), x)


def _split_exponential(x: Lanes) -> tuple[Lanes, Lanes]:
    """A power of two and a small rest, so that exp(x) = power * (1 + rest)."""
    builder, words = x.builder, ir.VectorType(I64, x.value.type.count)
    rounded = x * (1 / math.log(2)) + ROUNDER
    bits = builder.shl(builder.bitcast(rounded.value, words), words([FRACTION_BITS] * words.count))
    small = x - (rounded - ROUNDER) * math.log(2)
    rest = small * _polynomial(small, [1 / math.factorial(n + 1) for n in range(EXP_TERMS)])
    return Lanes(builder, builder.bitcast(bits, x.value.type), "f"), rest


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """The constant comes first."""
    total = x.constant(coefficients[-1]).value
    for coefficient in reversed(coefficients[:-1]):
        total = codegen.multiply_add(x.builder, total, x.value, x.constant(coefficient).value)
    return Lanes(x.builder, total, "f")


def _widened(x: Lanes, limit: float) -> Lanes:
    """As float64, and no farther from 0 than the limit. A NaN stays."""
    x = x.compare(">", limit).pick(x.constant(limit), x)
    x = x.compare("<", -limit).pick(x.constant(-limit), x)
    return Lanes(x.builder, x.builder.fpext(x.value, ir.VectorType(F64, x.value.type.count)), "f")


def _narrowed(wide: Lanes, like: Lanes) -> Lanes:
    return Lanes(wide.builder, wide.builder.fptrunc(wide.value, like.value.type), "f")
