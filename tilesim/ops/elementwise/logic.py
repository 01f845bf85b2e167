"""Truth values and bits."""

from __future__ import annotations

import math

import numpy as np

from tilesim.base.dtypes import BOOL
from tilesim.graph.tensor import Tensor
from tilesim.kernels import lanes
from tilesim.ops.elementwise.functions import Takes, binary, unary
from tilesim.ops.operands import tensor

__all__ = [
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "isinf",
    "isnan",
    "left_shift",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "right_shift",
]

isnan = unary("isnan", lambda x: x.compare("!=", x), np.isnan, gives=BOOL)
isinf = unary(
    "isinf",
    lambda x: x.llvm("fabs").compare("==", math.inf),
    np.isinf,
    takes=Takes.FLOATS,
    gives=BOOL,
)
logical_not = unary("logical_not", lambda x: ~x, np.logical_not, takes=Takes.TRUTHS)
logical_and = binary("logical_and", lambda a, b: a & b, np.logical_and, takes=Takes.TRUTHS)
logical_or = binary("logical_or", lambda a, b: a | b, np.logical_or, takes=Takes.TRUTHS)
logical_xor = binary("logical_xor", lambda a, b: a ^ b, np.logical_xor, takes=Takes.TRUTHS)
_bitwise_not = unary("bitwise_not", lambda x: ~x, np.bitwise_not, takes=Takes.BITS)
bitwise_and = binary("bitwise_and", lambda a, b: a & b, np.bitwise_and, takes=Takes.BITS)
bitwise_or = binary("bitwise_or", lambda a, b: a | b, np.bitwise_or, takes=Takes.BITS)
bitwise_xor = binary("bitwise_xor", lambda a, b: a ^ b, np.bitwise_xor, takes=Takes.BITS)
left_shift = binary(
    "left_shift", lambda a, b: lanes.left_shift(a, b), np.left_shift, takes=Takes.INTEGERS
)
right_shift = binary(
    "right_shift", lambda a, b: lanes.right_shift(a, b), np.right_shift, takes=Takes.INTEGERS
)


def bitwise_not(x: Tensor) -> Tensor:
    return logical_not(x) if tensor("bitwise_not", x).dtype == BOOL else _bitwise_not(x)
