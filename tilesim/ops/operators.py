"""The functions behind a tensor's operators."""

from tilesim.ops.elementwise import (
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
from tilesim.ops.matrices import matmul
from tilesim.ops.reductions import sum
from tilesim.ops.slicing import index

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
