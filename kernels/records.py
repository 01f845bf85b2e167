"""Reading loop records.

With `k` operands a record is its depth, then (tile, offset, buffer) for each operand, then for each
loop, innermost first, its count and `k` strides. A line is one run of the innermost loop.
"""

from __future__ import annotations

from tilesim.dtypes import Ints
from tilesim.jit import helper


@helper
def record_length(record: Ints, operands: int) -> int:
    return int(1 + 3 * operands + record[0] * (1 + operands))


@helper
def line_count(record: Ints, operands: int) -> int:
    lines = 1
    for level in range(1, record[0]):
        lines *= record[1 + 3 * operands + level * (1 + operands)]
    return lines


@helper
def line_offset(record: Ints, operands: int, line: int, operand: int) -> int:
    offset = record[2 + 3 * operand]
    for level in range(1, record[0]):
        loop, index = 1 + 3 * operands + level * (1 + operands), line
        if level < record[0] - 1:
            line, index = divmod(line, record[loop])
        offset += index * record[loop + 1 + operand]
    return int(offset)
