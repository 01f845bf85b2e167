"""Which boxes of two tables meet, found through a tree of bounding boxes."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.base.limits import MAX_BOXES
from tilesim.jit.dispatchers import helper, jit
from tilesim.layouts.table import (
    COUNT,
    HOME,
    OFFSET,
    START,
    STEP,
    common,
    copy_row,
    filled,
    narrow,
    require_few_boxes,
    set_axis,
)

LEAF_ROWS = 4
FIRST, END, CHILD = range(3)
LOW, HIGH = range(2)
# Strided boxes can interleave without meeting. A search gives up after so many such pairs, and
# so many more for each query.
MOST_MISSES, MISSES_A_QUERY = 2**27, 256
GAVE_UP = -1


class BoxTree:
    """An index over a table's rows, so that no search compares all pairs.

    Its dimensions are the axes. Boxes with a long step all span much the same range, so an axis
    that has a step is also a second dimension: the remainder of the index by that step.
    """

    def __init__(self, table: Ints) -> None:
        rows = len(table)
        self._table = table
        self._order = np.arange(rows, dtype=np.int64)
        dimensions = np.empty((2 * table.shape[1], 2), np.int64)
        rank = _list_dimensions(table, dimensions)
        self._dimensions = dimensions[:rank]
        ends = np.empty((rank, 2, rows), np.int64)
        nodes = np.empty((2 * rows + 1, 3), np.int64)
        bounds = np.empty((2 * rows + 1, rank, 2), np.int64)
        used = _build(table, self._dimensions, self._order, ends, nodes, bounds)
        self._nodes, self._bounds = nodes[:used].copy(), bounds[:used].copy()

    def pairs(self, queries: Ints) -> Ints:
        """Each (query row, own row) that shares an element, sorted."""
        if not len(self._table):
            return np.empty((0, 2), np.int64)
        stack = np.empty(len(self._nodes) + 1, np.int64)
        box = np.empty((len(self._dimensions), 2), np.int64)
        tree = self._table, self._dimensions, self._order, self._nodes, self._bounds
        patience = MOST_MISSES + MISSES_A_QUERY * len(queries)

        def search(out: Ints) -> int:
            found = _search(*tree, queries, patience, stack, box, out)
            if found == GAVE_UP:
                raise Error(
                    f"two layouts of {len(queries):,} and {len(self._table):,} boxes interleave"
                    " too finely to be matched. Remap the tensor to a layout with longer runs first"
                )
            return found

        return filled(search, 64 * (len(queries) + len(self._table)), (2,))


def restrict(table: Ints, boxes: Ints, pairs: Ints) -> Ints:
    """For each (box, row) of `pairs`, the part of the row inside the box, if any."""
    require_few_boxes(len(pairs))
    return filled(lambda out: _restrict(table, boxes, pairs, out), len(pairs), table.shape[1:])


@jit
def _list_dimensions(table: Ints, dimensions: Ints) -> int:
    """Write (axis, modulus) for each dimension, and count them. A plain axis has modulus 0."""
    count = 0
    for axis in range(table.shape[1] - 1):
        longest = reach = 1
        for row in range(len(table)):
            longest = max(longest, table[row, axis, STEP])
            reach = max(reach, table[row, axis, START] + table[row, axis, COUNT])
        if reach > 1:  # or it tells no boxes apart
            dimensions[count, 0], dimensions[count, 1] = axis, 0
            count += 1
        if longest > 1:
            dimensions[count, 0], dimensions[count, 1] = axis, longest
            count += 1
    return count


@helper
def _span(table: Ints, row: int, dimension: Ints) -> tuple[int, int]:
    """The lowest and the highest value that a box can have in one dimension."""
    axis, modulus = dimension
    start, count, step, _ = table[row, axis]
    last = start + (count - 1) * step
    if modulus == 0:
        return start, last
    if step % modulus == 0 or start // modulus == last // modulus:
        return start % modulus, last % modulus
    return 0, modulus - 1


@jit
def _build(
    table: Ints, dimensions: Ints, order: Ints, ends: Ints, nodes: Ints, bounds: Ints
) -> int:
    rank = len(dimensions)
    for i in range(len(table)):
        for axis in range(rank):
            ends[axis, LOW, i], ends[axis, HIGH, i] = _span(table, i, dimensions[axis])
    nodes[0, FIRST], nodes[0, END] = 0, len(table)
    node, used = 0, 1
    while node < used:
        first, end = nodes[node, FIRST], nodes[node, END]
        # Cut the axis on which the boxes are spread widest for their length.
        best, best_axis, pivot = 0.0, -1, 0
        for axis in range(rank):
            low, high, last_start, length = 1 << 62, 0, 0, 0
            starts, lasts = ends[axis, LOW, first:end], ends[axis, HIGH, first:end]
            for i in range(len(starts)):
                low, last_start = min(low, starts[i]), max(last_start, starts[i])
                high = max(high, lasts[i])
                length += lasts[i] - starts[i] + 1
            bounds[node, axis, LOW], bounds[node, axis, HIGH] = low, high
            spread = (last_start - low) / max(length, 1)
            if spread > best:
                best, best_axis, pivot = spread, axis, (low + last_start) // 2
        nodes[node, CHILD] = 0
        if end - first > LEAF_ROWS and best_axis >= 0:
            middle = _partition(ends, order, first, end, best_axis, pivot)
            nodes[node, CHILD] = used
            nodes[used, FIRST], nodes[used, END] = first, middle
            nodes[used + 1, FIRST], nodes[used + 1, END] = middle, end
            used += 2
        node += 1
    return used


@helper
def _partition(ends: Ints, order: Ints, first: int, end: int, axis: int, pivot: int) -> int:
    last = end - 1
    while True:
        while ends[axis, LOW, first] <= pivot:
            first += 1
        while ends[axis, LOW, last] > pivot:
            last -= 1
        if first > last:
            return first
        order[first], order[last] = order[last], order[first]
        for a in range(ends.shape[0]):
            for side in range(2):
                ends[a, side, first], ends[a, side, last] = (
                    ends[a, side, last],
                    ends[a, side, first],
                )


@helper
def _shared(a: Ints, i: int, b: Ints, j: int, axis: int) -> tuple[int, int, int]:
    mine, theirs = a[i, axis], b[j, axis]
    return common(mine[START], mine[COUNT], mine[STEP], theirs[START], theirs[COUNT], theirs[STEP])


@jit
def _search(
    table: Ints,
    dimensions: Ints,
    order: Ints,
    nodes: Ints,
    bounds: Ints,
    queries: Ints,
    patience: int,
    stack: Ints,
    box: Ints,
    out: Ints,
) -> int:
    rank = table.shape[1] - 1
    found = 0
    for query in range(len(queries)):
        for axis in range(len(box)):
            box[axis, LOW], box[axis, HIGH] = _span(queries, query, dimensions[axis])
        begin = found
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            apart = False
            for axis in range(len(box)):
                apart |= bounds[node, axis, LOW] > box[axis, HIGH]
                apart |= bounds[node, axis, HIGH] < box[axis, LOW]
            if apart:
                continue
            child = nodes[node, CHILD]
            if child:
                stack[depth], stack[depth + 1] = child + 1, child
                depth += 2
                continue
            for at in range(nodes[node, FIRST], nodes[node, END]):
                row, axis = order[at], 0
                while axis < rank and _shared(queries, query, table, row, axis)[1]:
                    axis += 1
                if axis == rank:
                    if found < len(out):
                        out[found, 0], out[found, 1] = query, row
                    found += 1
                else:
                    patience -= 1
        if patience < 0:
            return GAVE_UP
        if found <= len(out):
            _sort_matches(out, begin, found)
        elif found > MAX_BOXES:
            break
    return found


@helper
def _sort_matches(pairs: Ints, begin: int, end: int) -> None:
    """Shell sort: most lists are short, and Numba's own sort is slow to compile."""
    gap = 1
    while gap < (end - begin) // 9:
        gap = 3 * gap + 1
    while gap:
        for i in range(begin + gap, end):
            row, at = pairs[i, 1], i
            while at - gap >= begin and pairs[at - gap, 1] > row:
                pairs[at, 1] = pairs[at - gap, 1]
                at -= gap
            pairs[at, 1] = row
        gap //= 3


@jit
def _restrict(table: Ints, boxes: Ints, pairs: Ints, out: Ints) -> int:
    kept = 0
    for i in range(len(pairs)):
        box, row = pairs[i, 0], pairs[i, 1]
        copy_row(out, kept, table, row)
        empty = False
        for axis in range(table.shape[1] - 1):
            start, count, step = _shared(table, row, boxes, box, axis)
            offset, stride = narrow(table, row, axis, start, count, step)
            set_axis(out, kept, axis, start, count, step, stride)
            out[kept, HOME, OFFSET] += offset
            empty |= count == 0
        if not empty:
            kept += 1
    return kept
