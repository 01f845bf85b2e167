"""Each tile's block of a windowed problem's operands, and those operands stored once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.hardware.target import Target
from tilesim.layouts import Layout, table
from tilesim.layouts.shared_blocks import by_tile, stored_once
from tilesim.layouts.table import COUNT, HOME, OFFSET, START, STEP, STRIDE, TILE
from tilesim.layouts.unions import stacked
from tilesim.lowering.memo import Memo
from tilesim.ops.grid import Grid
from tilesim.ops.windows import costs
from tilesim.ops.windows.problem import OUTPUT, WEIGHT, Partition, Pass, Problem
from tilesim.ops.windows.window import Piece, Reading, Window

GROUPS_LAST = (1, 2, 3, 4, 0)
HEIGHT, WIDTH, CHANNELS = 2, 3, 4
MOST_CUTS = 512
CLEAN = 0.9  # the share of an input that must lie within single groups of channels

Cuts = tuple[int, ...]


def _order(problem: Problem) -> Sequence[int]:
    return range(5) if problem.kind == "convolve" else GROUPS_LAST


def needed(
    problem: Problem, partition: Partition, target: Target, role: int, cuts: Cuts = ()
) -> Layout:
    """What each tile's vertex takes or gives."""
    grid = problem.grid(target, partition)
    if role == WEIGHT:
        return _weight_blocks(problem, grid, cuts)
    if role == OUTPUT:
        return grid.blocks(problem.output_shape, "gbyxn", _order(problem))
    y, x = _readings(problem, grid)
    edges = _segment_edges(grid, "k", cuts)
    boxes = [
        rows
        for first, end in itertools.pairwise(edges.T)
        for rows in _input_boxes(problem, grid, y, x, first, end - first)
    ]
    return Layout(problem.input_shape, by_tile(np.concatenate(boxes)), grid.tiles, dense=True)


def _weight_blocks(problem: Problem, grid: Grid, cuts: Cuts) -> Layout:
    shape, start, boxes = problem.weight_shape, grid.span("n")[0], []
    whole = grid.blocks(shape, "ghwkn", _order(problem))
    if not cuts:
        return whole
    for first, end in itertools.pairwise(_segment_edges(grid, "n", cuts).T):
        rows = whole.rows.copy()
        rows[:, CHANNELS, START], rows[:, CHANNELS, COUNT] = start + first, end - first
        rows[:, HOME, OFFSET] = first * rows[:, :CHANNELS, COUNT].prod(axis=1)
        table.set_strides(rows, _order(problem))
        boxes.append(rows[end > first])
    return Layout(shape, by_tile(np.concatenate(boxes)), grid.tiles, dense=True)


def channel_cuts(problem: Problem, target: Target, lying: Layout) -> Cuts:
    """The channels at which an input's boxes begin, or the weights' columns, if in a clean grid.

    The matrix unit takes its operands one group of channels after another. With groups that match
    those boxes, each box arrives in one piece, and not row by row.
    """
    channels = lying.rows[:, CHANNELS]
    starts, lasts = channels[:, START], channels[:, START] + channels[:, COUNT] - 1
    cuts = np.unique(starts[starts % (problem.matrix_unit(target).inputs // 2) == 0])
    is_whole = np.searchsorted(cuts, starts, "right") == np.searchsorted(cuts, lasts, "right")
    in_whole_boxes = lying.row_elements[is_whole & (channels[:, STRIDE] == 1)].sum()
    if (
        problem.kind != "convolve"
        or len(cuts) > MOST_CUTS
        or in_whole_boxes < CLEAN * lying.elements
    ):
        return ()
    return tuple(cuts[cuts > 0].tolist())


def _segment_edges(grid: Grid, axis: str, cuts: Cuts) -> Ints:
    """`[tile, edge]`, counted from each tile's first channel. Spare edges repeat the last."""
    start, count = grid.span(axis)
    inner = np.array([*cuts, np.iinfo(np.int64).max])
    first, end = np.searchsorted(inner, start, "right"), np.searchsorted(inner, start + count)
    chosen = np.minimum(first[:, None] + np.arange((end - first).max() + 1), len(cuts))
    ends = np.minimum(inner[chosen] - start[:, None], count[:, None])
    return np.column_stack([np.zeros_like(start), ends])


def stored(
    problem: Problem, partition: Partition, target: Target, role: int, cuts: Cuts = ()
) -> Layout:
    """A block that several tiles need is divided evenly among them."""
    if role == OUTPUT:
        return stored_once(needed(problem, partition, target, role), problem.result_dtype.itemsize)
    if role == WEIGHT:  # the excess of all layers would fall on the same tiles
        blocks = needed(problem, partition, target, role, cuts)
        return stored_once(blocks, problem.dtype.itemsize, slack=0)
    grid = problem.grid(target, partition)
    y, x = problem.y.owns(*grid.span("y")), problem.x.owns(*grid.span("x"))
    owned = grid.blocks(problem.input_shape, ["g", "b", y, x, "k"], _order(problem))
    return stored_once(owned, problem.dtype.itemsize)


def in_turn(
    problem: Problem, passes: Sequence[Pass], entries: Sequence[Layout], role: int
) -> Layout:
    """The passes' parts of an operand, each laid out as its entry, one after another."""
    parts = [
        entry.unslice(each.part(role) or [], problem.shape(role))
        for each, entry in zip(passes, entries)
    ]
    return stacked(parts)[0]


def created(
    problem: Problem, partition: Partition, target: Target, role: int, memo: Memo
) -> Layout:
    """The layout of a whole operand from which each pass takes its part with no exchange."""
    passes = problem.passes(target, partition, halo=False)
    if len(passes) == 1 or passes[0].part(role) is None:
        return memo.call(stored, passes[0].problem, partition, target, role, ())
    entries = tuple(memo.call(stored, each.problem, partition, target, role, ()) for each in passes)
    return memo.call(in_turn, problem, tuple(passes), entries, role)


def sizes(problem: Problem, grid: Grid, accumulates: bool, cuts: tuple[Cuts, Cuts]) -> Ints:
    """The params of a window vertex."""
    columns: list[Any] = [grid.span(axis)[1] for axis in "gbkn"]
    for axis, taps, reading in zip("yx", "hw", _readings(problem, grid)):
        columns += [reading.extent, grid.span(axis)[1], grid.span(taps)[1]]
        columns += [reading.stride, reading.dilation, reading.first]
    channels, outputs = _segment_edges(grid, "k", cuts[0]), _segment_edges(grid, "n", cuts[1])
    return grid.params(*columns, int(accumulates), *channels.T, *outputs.T[:0:-1])


def work(problem: Problem, grid: Grid) -> costs.Block:
    def extent(axis: str, taps: str, window: Window, reading: Reading) -> costs.Extent:
        hits = window.hits(grid.span(axis), grid.span(taps))
        figures = (
            grid.span(axis)[1],
            reading.extent,
            np.count_nonzero(hits, axis=0),
            hits.sum(axis=0),
        )
        return costs.Extent(*map(grid.on_all_tiles, figures))

    y, x = map(extent, "yx", "hw", (problem.y, problem.x), _readings(problem, grid))
    return costs.Block(grid.length("g"), grid.length("b"), y, x, grid.length("k"), grid.length("n"))


def _readings(problem: Problem, grid: Grid) -> tuple[Reading, Reading]:
    y, x, height, width = map(grid.span, "yxhw")
    return problem.y.reading(y, height), problem.x.reading(x, width)


def _input_boxes(
    problem: Problem, grid: Grid, y: Reading, x: Reading, first: Ints, width: Ints
) -> Iterator[Ints]:
    """A dense block of `width` channels on each tile, as a box for each pair of pieces."""
    whole = table.blank(grid.used, 5)
    channels = grid.span("k")[0] + first, width
    spans: list[Any] = [grid.span("g"), grid.span("b"), (0, y.extent), (0, x.extent), channels]
    for axis, (start, count) in enumerate(spans):
        whole[:, axis, START], whole[:, axis, COUNT] = start, count
    whole[:, HOME, TILE] = np.arange(grid.used)
    whole[:, HOME, OFFSET] = first * whole[:, :CHANNELS, COUNT].prod(axis=1)
    table.set_strides(whole, _order(problem))
    for down, across in itertools.product(y.pieces, x.pieces):
        rows = whole.copy()
        _narrow(rows, HEIGHT, down)
        _narrow(rows, WIDTH, across)
        yield rows[(rows[:, :HOME, COUNT] > 0).all(axis=1)]


def _narrow(rows: Ints, axis: int, piece: Piece) -> None:
    line, several = rows[:, axis], piece.length > 1
    rows[:, HOME, OFFSET] += piece.local_start * line[:, STRIDE]
    line[:, START], line[:, COUNT] = piece.start, piece.length
    line[:, STEP] = np.where(several, piece.step, 1)
    line[:, STRIDE] *= np.where(several, piece.local_step, 0)
