"""The words of a loop record, which is one nest of strided loops over several operands.

    depth                          the number of loops, at least 1
    tile, offset, source           for each operand: where its first element is
    count, a stride an operand     for each loop, innermost first

A move is a record of two operands, TO and FROM.
"""

from __future__ import annotations

from tilesim.base.dtypes import Ints
from tilesim.jit.dispatchers import helper

DEPTH, FIRST_HOME = range(2)
HOME_WORDS = 3
LOOP_COUNT, FIRST_STRIDE = range(2)

TO, FROM = range(2)
MOVE_OPERANDS = 2


@helper
def home_at(operand: int, column: int) -> int:
    """Where an operand's TILE, OFFSET or SOURCE is in a record."""
    return FIRST_HOME + HOME_WORDS * operand + column


@helper
def loop_at(operands: int, level: int) -> int:
    """Where a loop begins in a record."""
    return FIRST_HOME + HOME_WORDS * operands + level * (FIRST_STRIDE + operands)


@helper
def record_length(record: Ints, operands: int) -> int:
    return loop_at(operands, record[DEPTH])


@helper
def home(record: Ints, operand: int, column: int) -> int:
    return int(record[home_at(operand, column)])


@helper
def loop_count(move: Ints, level: int) -> int:
    return int(move[loop_at(MOVE_OPERANDS, level) + LOOP_COUNT])


@helper
def loop_stride(move: Ints, level: int, side: int) -> int:
    return int(move[loop_at(MOVE_OPERANDS, level) + FIRST_STRIDE + side])
