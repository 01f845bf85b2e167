"""Reading loop records line by line. A line is one run of the innermost loop."""

from __future__ import annotations

from tilesim.base.dtypes import Ints
from tilesim.jit.dispatchers import helper
from tilesim.layouts.records import DEPTH, FIRST_STRIDE, LOOP_COUNT, home, loop_at, record_length
from tilesim.layouts.table import OFFSET

__all__ = ["line_count", "line_offset", "record_length"]


@helper
def line_count(record: Ints, operands: int) -> int:
    lines = 1
    for level in range(1, record[DEPTH]):
        lines *= record[loop_at(operands, level) + LOOP_COUNT]
    return lines


@helper
def line_offset(record: Ints, operands: int, line: int, operand: int) -> int:
    offset = home(record, operand, OFFSET)
    for level in range(1, record[DEPTH]):
        loop = loop_at(operands, level)
        index = line
        if level < record[DEPTH] - 1:
            line, index = divmod(line, record[loop + LOOP_COUNT])
        offset += index * record[loop + FIRST_STRIDE + operand]
    return offset
