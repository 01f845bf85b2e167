"""Walk several layouts of one tensor together, as nests of strided loops.

The nests are a flat int64 stream of the records that `records.py` describes. The first operand is
walked in ascending memory order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper, jit
from tilesim.layouts.layout import Layout
from tilesim.layouts.overlap import restrict
from tilesim.layouts.records import (
    DEPTH,
    FIRST_STRIDE,
    HOME_WORDS,
    LOOP_COUNT,
    home,
    home_at,
    loop_at,
    record_length,
)
from tilesim.layouts.table import COUNT, HOME, OFFSET, SOURCE, START, STEP, TILE, common, narrow


@dataclass(frozen=True, eq=False)
class Loops:
    operands: int
    records: Ints
    starts: Ints  # where each record begins, and where the last one ends

    def __len__(self) -> int:
        return len(self.starts) - 1

    def home(self, operand: int, column: int) -> Ints:
        """Each record's TILE, OFFSET or SOURCE for one operand."""
        return self.records[self.starts[:-1] + home_at(operand, column)]

    def depths(self) -> Ints:
        return self.records[self.starts[:-1] + DEPTH]

    def strides(self, operand: int, level: int) -> Ints:
        """An operand's stride in one loop, for each record that has so many loops."""
        starts = self.starts[:-1][self.depths() > level]
        return self.records[starts + (loop_at(self.operands, level) + FIRST_STRIDE + operand)]

    def inner_strides(self, operand: int) -> Ints:
        return self.strides(operand, 0)

    def tile_starts(self, tiles: int, operand: int = 0) -> Ints:
        """Where each tile's records begin. They must be grouped by that operand's tile."""
        return self.starts[np.searchsorted(self.home(operand, TILE), np.arange(tiles + 1))]

    def select(self, chosen: Array) -> Loops:
        lengths = np.diff(self.starts)
        starts = np.concatenate([[0], np.cumsum(lengths[chosen])])
        return Loops(self.operands, self.records[np.repeat(chosen, lengths)], starts)


def walk(rows: Ints, others: Sequence[Layout], parallel: Sequence[bool] = ()) -> Loops:
    """Loops over `rows` and the same elements of `others`, grouped by the tile of `rows`.

    Where `parallel` is true, that layout has the same boxes as `rows`, row for row.
    """
    tiles = rows[:, HOME, TILE]
    first = np.argsort(tiles, kind="stable")
    pieces = rows if (tiles[1:] >= tiles[:-1]).all() else rows[first]
    columns = [first]
    for position, other in enumerate(others):
        if position < len(parallel) and parallel[position]:
            columns.append(columns[0])
            continue
        pairs = other.tree.pairs(pieces)
        columns = [*(column[pairs[:, 0]] for column in columns), pairs[:, 1]]
        if position + 1 < len(others):
            pieces = restrict(other.rows, pieces, pairs)
    return nest([rows, *(other.rows for other in others)], np.stack(columns, axis=1))


def nest(tables: Sequence[Ints], index: Ints) -> Loops:
    """For each line of `index`, loops over what those rows of the tables have in common."""
    operands, rank = len(tables), tables[0].shape[1] - 1
    longest = loop_at(operands, max(rank, 1))
    records = np.empty(len(index) * longest, np.int64)
    starts = np.zeros(len(index) + 1, np.int64)
    loops = np.empty((rank + 2, FIRST_STRIDE + operands), np.int64)
    count = _nest(tuple(tables), index, loops, records, starts)
    records.resize(starts[count], refcheck=False)
    return Loops(operands, records, starts[: count + 1])


@helper
def _collect(tables: tuple[Ints, ...], rows: Ints, record: Ints, loops: Ints) -> int:
    """Write the homes to `record`, and to `loops` a loop for each long axis, sorted by stride."""
    operands, depth = len(tables), 0
    fresh = loops[len(loops) - 1]
    for k in range(operands):
        for column in range(HOME_WORDS):
            record[home_at(k, column)] = tables[k][rows[k], HOME, column]
    for axis in range(tables[0].shape[1] - 1):
        line = tables[0][rows[0], axis]
        start, count, step = line[START], line[COUNT], line[STEP]
        if start == 0 and count == 1:  # only index 0, with which every row that has it begins
            continue
        for k in range(1, operands):
            line = tables[k][rows[k], axis]
            start, count, step = common(start, count, step, line[START], line[COUNT], line[STEP])
        backwards = False
        for k in range(operands):
            offset, stride = narrow(tables[k], rows[k], axis, start, count, step)
            backwards |= k == 0 and stride < 0
            if backwards:
                offset += (count - 1) * stride
                stride = -stride
            record[home_at(k, OFFSET)] += offset
            fresh[FIRST_STRIDE + k] = stride
        if count > 1:
            fresh[LOOP_COUNT] = count
            at = depth
            while at and loops[at - 1, FIRST_STRIDE] >= fresh[FIRST_STRIDE]:
                for column in range(FIRST_STRIDE + operands):
                    loops[at, column] = loops[at - 1, column]
                at -= 1
            for column in range(FIRST_STRIDE + operands):
                loops[at, column] = fresh[column]
            depth += 1
    return depth


@helper
def _fuse(loops: Ints, depth: int, width: int, out: Ints) -> int:
    """Write the loops to `out`, fusing each that just continues the one inside it."""
    for column in range(width):
        out[column] = loops[0, column] if depth else 1
    last = 0
    for level in range(1, depth):
        continues = True
        for column in range(FIRST_STRIDE, width):
            continues &= loops[level, column] == out[last + LOOP_COUNT] * out[last + column]
        if continues:
            out[last + LOOP_COUNT] *= loops[level, LOOP_COUNT]
        else:
            last += width
            for column in range(width):
                out[last + column] = loops[level, column]
    return int(last // width + 1)


@helper
def _extend(before: Ints, record: Ints, operands: int) -> bool:
    """Lengthen the single loop of `before` by that of `record`, if it runs on into it."""
    if before[DEPTH] != 1 or record[DEPTH] != 1:
        return False
    loop = loop_at(operands, 0)
    count, added = before[loop + LOOP_COUNT], record[loop + LOOP_COUNT]
    for k in range(operands):
        stride = before[loop + FIRST_STRIDE + k]
        if (
            home(before, k, TILE) != home(record, k, TILE)
            or home(before, k, SOURCE) != home(record, k, SOURCE)
            or home(before, k, OFFSET) + count * stride != home(record, k, OFFSET)
            or (added > 1 and record[loop + FIRST_STRIDE + k] != stride)
        ):
            return False
    before[loop + LOOP_COUNT] += added
    return True


@jit
def _nest(tables: tuple[Ints, ...], index: Ints, loops: Ints, records: Ints, starts: Ints) -> int:
    """It is compiled for each number of tables, so that the loops over them are unrolled."""
    operands, made = len(tables), 0
    for i in range(len(index)):
        record = records[starts[made] :]
        depth = _collect(tables, index[i], record, loops)
        record[DEPTH] = _fuse(loops, depth, FIRST_STRIDE + operands, record[loop_at(operands, 0) :])
        if made == 0 or not _extend(records[starts[made - 1] :], record, operands):
            starts[made + 1] = starts[made] + record_length(record, operands)
            made += 1
    return made
