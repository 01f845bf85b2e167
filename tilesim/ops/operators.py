"""The functions behind a tensor's operators."""

from tilesim.ops.elementwise.functions import (
    add,
    divide,
    greater,
    greater_equal,
    less,
    less_equal,
    multiply,
    negative,
    power,
    subtract,
)
from tilesim.ops.reductions.reduce import sum
from tilesim.ops.views.slicing import index
from tilesim.ops.windows.matrices import matmul

__all__ = [
    "add",
    "divide",
    "greater",
    "greater_equal",
    "index",
    "less",
    "less_equal",
    "matmul",
    "multiply",
    "negative",
    "power",
    "subtract",
    "sum",
]
