"""Whole parts, signs and remainders."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilesim.graph.tensor import Tensor
from tilesim.kernels import lanes
from tilesim.kernels.lanes import Lanes
from tilesim.ops.elementwise.functions import Takes, binary, unary

__all__ = ["ceil", "floor", "fmod", "mod", "round", "sign", "trunc"]


def _rounding(name: str, in_llvm: str) -> Callable[[Tensor], Tensor]:
    return unary(
        name,
        lambda x: x.llvm(in_llvm) if x.kind == "f" else x,
        lambda x: getattr(np, name)(x) if x.dtype.kind == "f" else x,
        lambda g, y, x: g * 0,
    )


def _sign(x: Lanes) -> Lanes:
    return x.compare(">", 0).pick(x.constant(1), x.compare("<", 0).pick(x.constant(-1), x))


floor = _rounding("floor", "floor")
ceil = _rounding("ceil", "ceil")
trunc = _rounding("trunc", "trunc")
round = _rounding("round", "rint")
sign = unary("sign", _sign, np.sign, lambda g, y, x: g * 0, takes=Takes.NUMBERS)
fmod = binary(
    "fmod",
    lambda a, b: lanes.truncated_remainder(a, b),
    np.fmod,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g * trunc(a / b),
    takes=Takes.NUMBERS,
)
mod = binary(
    "mod",
    lambda a, b: lanes.floored_remainder(a, b),
    np.mod,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g * floor(a / b),
    takes=Takes.NUMBERS,
)
