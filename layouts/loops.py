"""Walk several layouts of one tensor together, as nests of strided loops.

The nests are a flat int64 stream of records. With `k` operands a record is its depth, then
(tile, offset, source) for each operand, then for each loop, innermost first, its count and `k`
strides. The first operand is walked in ascending memory order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.dtypes import Array, Ints
from tilesim.jit import helper, jit
from tilesim.layouts.layout import Layout
from tilesim.layouts.overlap import restrict
from tilesim.layouts.table import COUNT, HOME, OFFSET, SOURCE, START, STEP, TILE, common, narrow

MAX_OPERANDS = 4


@dataclass(frozen=True, eq=False)
class Loops:
    operands: int
    records: Ints
    starts: Ints  # where each record begins, and where the last one ends

    def __len__(self) -> int:
        return len(self.starts) - 1

    def home(self, operand: int, column: int) -> Ints:
        """Each record's TILE, OFFSET or SOURCE for one operand."""
        return self.records[self.starts[:-1] + (1 + 3 * operand + column)]

    def inner_strides(self, operand: int) -> Ints:
        return self.records[self.starts[:-1] + (2 + 3 * self.operands + operand)]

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
    longest = 1 + 3 * operands + max(rank, 1) * (1 + operands)
    records = np.empty(len(index) * longest, np.int64)
    starts = np.zeros(len(index) + 1, np.int64)
    padded = (*tables, *[tables[0]] * (MAX_OPERANDS - operands))
    count = _nest(padded, index, np.empty((rank + 2, 1 + operands), np.int64), records, starts)
    records.resize(starts[count], refcheck=False)
    return Loops(operands, records, starts[: count + 1])


@helper
def _collect(tables: tuple[Ints, ...], rows: Ints, homes: Ints, loops: Ints) -> int:
    """Write the operands' homes, and a loop for each long axis, sorted by stride."""
    operands, depth, fresh = len(rows), 0, loops[len(loops) - 1]
    for k in range(operands):
        for column in range(3):
            homes[3 * k + column] = tables[k][rows[k], HOME, column]
    for axis in range(tables[0].shape[1] - 1):
        line = tables[0][rows[0], axis]
        start, count, step = line[START], line[COUNT], line[STEP]
        for k in range(1, operands):
            line = tables[k][rows[k], axis]
            start, count, step = common(start, count, step, line[START], line[COUNT], line[STEP])
        backwards = False
        for k in range(operands):
            offset, stride = narrow(tables[k], rows[k], axis, start, count, step)
            backwards |= k == 0 and stride < 0
            homes[3 * k + OFFSET] += offset + ((count - 1) * stride if backwards else 0)
            fresh[1 + k] = -stride if backwards else stride
        if count > 1:
            fresh[0], at = count, depth
            while at and loops[at - 1, 1] >= fresh[1]:
                for column in range(1 + operands):
                    loops[at, column] = loops[at - 1, column]
                at -= 1
            for column in range(1 + operands):
                loops[at, column] = fresh[column]
            depth += 1
    return depth


@helper
def _fuse(loops: Ints, depth: int, out: Ints) -> int:
    """Write the loops to `out`, fusing each that just continues the one inside it."""
    width = loops.shape[1]
    for column in range(width):
        out[column] = loops[0, column] if depth else 1
    last = 0
    for level in range(1, depth):
        continues = True
        for column in range(1, width):
            continues &= loops[level, column] == out[last] * out[last + column]
        if continues:
            out[last] *= loops[level, 0]
        else:
            last += width
            for column in range(width):
                out[last + column] = loops[level, column]
    return int(last // width + 1)


@helper
def _extend(before: Ints, record: Ints, operands: int) -> bool:
    """Lengthen the single loop of `before` by that of `record`, if it runs on into it."""
    loop = 1 + 3 * operands
    if before[0] != 1 or record[0] != 1:
        return False
    for k in range(operands):
        home, stride = 1 + 3 * k, before[loop + 1 + k]
        if (
            before[home + TILE] != record[home + TILE]
            or before[home + SOURCE] != record[home + SOURCE]
            or before[home + OFFSET] + before[loop] * stride != record[home + OFFSET]
            or (record[loop] > 1 and record[loop + 1 + k] != stride)
        ):
            return False
    before[loop] += record[loop]
    return True


@jit
def _nest(tables: tuple[Ints, ...], index: Ints, loops: Ints, records: Ints, starts: Ints) -> int:
    operands, made = index.shape[1], 0
    for i in range(len(index)):
        record = records[starts[made] :]
        depth = _collect(tables, index[i], record[1:], loops)
        record[0] = _fuse(loops, depth, record[1 + 3 * operands :])
        if made == 0 or not _extend(records[starts[made - 1] :], record, operands):
            starts[made + 1] = starts[made] + 1 + 3 * operands + record[0] * (1 + operands)
            made += 1
    return made
