"""Cut one set of boxes out of another. The boxes have no place in memory."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.jit.dispatchers import helper, jit
from tilesim.layouts.overlap import BoxTree, restrict
from tilesim.layouts.table import (
    COUNT,
    START,
    STEP,
    copy_row,
    filled,
    require_few_boxes,
    set_axis,
)

MOST_CUTTERS_IN_TURN = 256


def without(boxes: Ints, cutters: Ints) -> Ints:
    """Disjoint boxes that hold what `boxes` hold and `cutters` do not."""
    if len(cutters) > MOST_CUTTERS_IN_TURN:
        return _cut_by_halves(boxes, cutters)
    for cutter in cutters[:, None]:
        pairs = BoxTree(cutter).pairs(boxes)
        spared = np.delete(boxes, pairs[:, 0], axis=0)
        boxes = _joined([spared, _pieces(boxes, cutter, pairs)])
    return boxes


def _cut_by_halves(boxes: Ints, cutters: Ints) -> Ints:
    """Each box is cut by the middle one of the cutters that meet it, and then its pieces are.

    Taken in turn, every cutter would go through the pieces that all the earlier ones made.
    """
    tree = BoxTree(cutters)
    spared = boxes[:0]
    while len(boxes):
        pairs = tree.pairs(boxes)
        hit, first, count = np.unique(pairs[:, 0], return_index=True, return_counts=True)
        spared = _joined([spared, np.delete(boxes, hit, axis=0)])
        boxes = _pieces(boxes, cutters, pairs[first + count // 2])
    return spared


def _joined(tables: list[Ints]) -> Ints:
    require_few_boxes(sum(map(len, tables)))
    return np.concatenate(tables)


def _pieces(boxes: Ints, cutters: Ints, pairs: Ints) -> Ints:
    """For each (box, cutter) of `pairs`, boxes that cover what the cutter leaves of the box."""
    holes = restrict(cutters, boxes, pairs)
    # The loop narrows its boxes as it goes, so each call gets a copy of them.
    return filled(
        lambda out: _around(boxes[pairs[:, 0]], holes, out), 2 * len(pairs), boxes.shape[1:]
    )


@helper
def _add_part(
    out: Ints, made: int, boxes: Ints, row: int, axis: int, first: int, count: int, period: int
) -> int:
    """Add every `period`th element of a box along an axis, from its `first`, if there are any."""
    if count == 0:
        return made
    if made < len(out):
        start, step = boxes[row, axis, START], boxes[row, axis, STEP]
        copy_row(out, made, boxes, row)
        set_axis(out, made, axis, start + first * step, count, period * step, 0)
    return made + 1


@jit
def _around(boxes: Ints, holes: Ints, out: Ints) -> int:
    """Axis by axis: take what is before, between and after the hole, and narrow the box to it."""
    made = 0
    for row in range(len(boxes)):
        for axis in range(boxes.shape[1] - 1):
            box, hole = boxes[row, axis], holes[row, axis]
            first = (hole[START] - box[START]) // box[STEP]
            period = max(hole[STEP] // box[STEP], 1)
            gaps = hole[COUNT] - 1
            end = first + gaps * period + 1
            made = _add_part(out, made, boxes, row, axis, 0, first, 1)
            # What lies between is a part for each place in a gap, or else one for each gap.
            if period <= hole[COUNT]:
                parts, apart, count, step = period - 1, 1, gaps, period
            else:
                parts, apart, count, step = gaps, period, period - 1, 1
            for part in range(min(parts, len(out) - made)):
                _add_part(out, made + part, boxes, row, axis, first + 1 + part * apart, count, step)
            made += parts
            made = _add_part(out, made, boxes, row, axis, end, box[COUNT] - end, 1)
            set_axis(boxes, row, axis, hole[START], hole[COUNT], hole[STEP], 0)
    return made
