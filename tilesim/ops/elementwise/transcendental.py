"""Roots, exponentials and the like."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tilesim.graph.tensor import Tensor
from tilesim.hardware.vertex_costs import InnerLoop
from tilesim.ops.elementwise.defining import Takes, unary
from tilesim.ops.elementwise.loops import LOGARITHM, POLYNOMIAL

__all__ = ["cos", "erf", "exp", "log", "sin", "sqrt", "tanh"]


host_erf = np.vectorize(math.erf, otypes=[float])

sqrt = unary(
    "sqrt", lambda x: x.llvm("sqrt"), np.sqrt, InnerLoop((10, 2), (23, 4)), takes=Takes.FLOATS
)
exp = unary("exp", lambda x: x.libm("expf"), np.exp, InnerLoop((6, 2), (4, 4)), takes=Takes.FLOATS)
log = unary("log", lambda x: x.libm("logf"), np.log, LOGARITHM, takes=Takes.FLOATS)
erf = unary("erf", lambda x: x.libm("erff"), host_erf, POLYNOMIAL, takes=Takes.FLOATS)
tanh = unary("tanh", lambda x: x.libm("tanhf"), np.tanh, LOGARITHM, takes=Takes.FLOATS)
sin = unary(
    "sin",
    lambda x: x.libm("sinf"),
    np.sin,
    POLYNOMIAL,
    lambda g, y, x: g * cos(x),
    takes=Takes.FLOATS,
)
cos: Callable[[Tensor], Tensor] = unary(
    "cos",
    lambda x: x.libm("cosf"),
    np.cos,
    POLYNOMIAL,
    lambda g, y, x: -g * sin(x),
    takes=Takes.FLOATS,
)
