"""Roots, exponentials and the like."""

from __future__ import annotations

import math

import numpy as np

from tilesim.kernels import transcendental
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import Takes, unary

__all__ = ["erf", "exp", "expm1", "log", "log1p", "sqrt", "tanh"]


host_erf = np.vectorize(math.erf, otypes=[float])

sqrt = unary(
    "sqrt",
    lambda x: x.llvm("sqrt"),
    np.sqrt,
    # At 0 it is 0 and not infinite, as a norm's gradient is in torch.
    lambda g, y, x: where(equal(y, 0), 0, g / (y * 2)),
    takes=Takes.FLOATS,
)
exp = unary("exp", transcendental.exp, np.exp, lambda g, y, x: g * y, takes=Takes.FLOATS)
log = unary("log", lambda x: x.libm("logf"), np.log, lambda g, y, x: g / x, takes=Takes.FLOATS)
erf = unary(
    "erf",
    transcendental.erf,
    host_erf,
    lambda g, y, x: g * (exp(-x * x) * (2 / math.sqrt(math.pi))),
    takes=Takes.FLOATS,
)
tanh = unary(
    "tanh", transcendental.tanh, np.tanh, lambda g, y, x: g * (1 - y * y), takes=Takes.FLOATS
)
expm1 = unary(
    "expm1", lambda x: x.libm("expm1f"), np.expm1, lambda g, y, x: g * exp(x), takes=Takes.FLOATS
)
log1p = unary(
    "log1p", lambda x: x.libm("log1pf"), np.log1p, lambda g, y, x: g / (x + 1), takes=Takes.FLOATS
)
