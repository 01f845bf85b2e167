"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.functions import Takes, unary
from tilesim.ops.elementwise.transcendental import sqrt

__all__ = [
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "cos",
    "cosh",
    "sin",
    "sinh",
    "tan",
]


def _function(
    name: str, in_libm: str, gradient: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    return unary(name, lambda x: x.libm(in_libm), getattr(np, name), gradient, takes=Takes.FLOATS)


sin = _function("sin", "sinf", lambda g, y, x: g * cos(x))
cos: Callable[[Tensor], Tensor] = _function("cos", "cosf", lambda g, y, x: -g * sin(x))
tan = _function("tan", "tanf", lambda g, y, x: g * (y * y + 1))
arcsin = _function("arcsin", "asinf", lambda g, y, x: g / sqrt(1 - x * x))
arccos = _function("arccos", "acosf", lambda g, y, x: -g / sqrt(1 - x * x))
arctan = _function("arctan", "atanf", lambda g, y, x: g / (x * x + 1))
sinh = _function("sinh", "sinhf", lambda g, y, x: g * cosh(x))
cosh: Callable[[Tensor], Tensor] = _function("cosh", "coshf", lambda g, y, x: g * sinh(x))
arcsinh = _function("arcsinh", "asinhf", lambda g, y, x: g / cosh(y))
arccosh = _function("arccosh", "acoshf", lambda g, y, x: g / sinh(y))
arctanh = _function("arctanh", "atanhf", lambda g, y, x: g / (1 - x * x))
