"""A gather or a scatter by constant indices, as copies of the whole rows that each tile needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import Array, DType, Ints
from tilesim.base.limits import Shape
from tilesim.hardware import table_costs, vertex_costs
from tilesim.hardware.copy_costs import COPY_STATE_BYTES, MESSAGE_CODE_BYTES, WORD_BYTES
from tilesim.hardware.footprints import COPY_VERTEX_BYTES, FIELD_BYTES, Footprint
from tilesim.hardware.target import Target
from tilesim.kernels import listed_rows
from tilesim.kernels.table_rows import REDUCTIONS
from tilesim.layouts import Layout
from tilesim.layouts.rows import RowList, has_whole_rows, in_order, levelled, ranks, row_homes
from tilesim.layouts.table import COUNT
from tilesim.lowering.builder import Builder
from tilesim.ops import partials
from tilesim.ops.grid import Arrangement
from tilesim.ops.indexing.constant_indices import ConstantRows
from tilesim.ops.indexing.lookup import Lookup
from tilesim.ops.indexing.row_routes import Stage, busiest_tiles, gather_stage, scatter_stages
from tilesim.program.variables import Params, Value, Whole

# Rows that go to the tiles of other rows may fill a tile to this many times the mean.
SLACK = 1.2
# A row that lies in more pieces than this is made whole before it is sent to several tiles.
MOST_PIECES = 4


@dataclass(frozen=True)
class RowCopies:
    """The option that stands for this plan."""

    name = "copies"

    def __str__(self) -> str:
        return "copies of the rows that each tile needs"


class Estimate(NamedTuple):
    cycles: float
    memory: float


def as_matrix(steps: Arrangement) -> Arrangement:
    """With the rows of all groups in one axis."""
    groups, rows, width = steps.form
    return Arrangement(steps.shape, steps.split, steps.perm, (groups * rows, width))


def on_tiles(steps: Arrangement, row_tiles: Ints, tiles: int) -> Layout:
    """A layout for an operand, in its own shape, with each row whole on the tile given."""
    matrix = as_matrix(steps)
    return matrix.backward(RowList.of(row_tiles).layout(matrix.form, tiles))


def evenly(steps: Arrangement, tiles: int) -> Layout:
    return on_tiles(steps, in_order(as_matrix(steps).form[0], tiles), tiles)


def estimate(lookup: Lookup, known: ConstantRows, target: Target) -> Estimate:
    """With the table and the entries in their own order."""
    rows, entries = (in_order(n, target.tiles) for n in (lookup.all_rows, lookup.all_entries))
    if lookup.gathers:
        return _estimate(lookup, [gather_stage(known.rows, entries, rows)], target)
    last_wins = lookup.reduction == "none"
    stages = scatter_stages(known.rows, entries, rows, target.tiles, last_wins)
    return _estimate(lookup, stages, target)


def gather(b: Builder, lookup: Lookup, known: ConstantRows, table: Value) -> Value:
    table = _matrix(lookup.table, table).bits()
    landing = _landing(b, lookup)
    followed = table.layout if landing is None and is_shuffled(table.layout) else None
    stage = b.site.once(_gather_route, lookup, known, b.target, followed, landing)
    layout = b.site.once(_made_layout, stage, lookup.all_entries, lookup.width, b.target.tiles)
    _note(b, stage, table, "picks from")
    if stage.repeats:
        local, places = _at_hand(b, stage, table)
        out = b.allocate(layout, table.dtype)
        copied = np.bincount(stage.made.tiles, minlength=layout.tiles)

        def params() -> Params:
            return Params.ragged(places(), np.append(0, copied.cumsum()), [lookup.width])

        cycles = _vertex_cycles(lookup, stage, b.target, lookup.dtype)
        footprint = Footprint(COPY_VERTEX_BYTES, COPY_STATE_BYTES * copied)
        b.compute(listed_rows.pick_rows, local, [out], cycles, params, footprint=footprint)
    else:  # the rows arrive just as the result has them
        needed = b.site.once(_needed_layout, stage, table.shape, b.target.tiles)
        out = b.copy(_in_few_pieces(b, stage, table), needed)
    return _delivered(b, lookup, Value(layout, lookup.dtype, out.slots))


def scatter(
    b: Builder, lookup: Lookup, known: ConstantRows, updates: Value, table: Value | None
) -> Value:
    terms = _matrix(lookup.entries, updates)
    *early, last = b.site.once(
        _scatter_route, lookup, known, b.target, terms.layout, _landing(b, lookup)
    )
    wide, tiles = lookup.partial_dtype, b.target.tiles
    for stage in early:
        layout = b.site.once(_made_layout, stage, len(stage.counts), lookup.width, tiles)
        sums = b.allocate(layout, wide, "partials")
        _reduce(b, lookup, stage, terms, None, sums)
        terms = sums
    layout = b.site.once(_made_layout, last, lookup.all_rows, lookup.width, tiles)
    _note(b, last, terms, "reduces")
    start = None if table is None else b.fetch(_matrix(lookup.table, table), layout)
    work = functools.partial(_reduce, b, lookup, last, terms, start)
    out = partials.summed(b, layout, wide, lookup.dtype, work)
    if start is not None and wide == lookup.dtype and not b.output_layouts:
        b.may_overwrite([start])
    return _delivered(b, lookup, out)


def _matrix(steps: Arrangement, value: Value) -> Value:
    return value.view(as_matrix(steps).forward(value.layout))


def _landing(b: Builder, lookup: Lookup) -> Layout | None:
    return as_matrix(lookup.result).forward(b.output_layouts[0]) if b.output_layouts else None


def _delivered(b: Builder, lookup: Lookup, out: Value) -> Value:
    out = out.view(b.site.once(Arrangement.backward, as_matrix(lookup.result), out.layout))
    if b.output_layouts and out.layout != b.output_layouts[0]:
        return b.copy(out, b.output_layouts[0])
    return out


def is_shuffled(matrix: Layout) -> bool:
    """Whether tiles hold whole rows from here and there, as those of a partition are."""
    if matrix.is_broadcast or not has_whole_rows(matrix):
        return False
    runs = 1 + np.count_nonzero(np.diff(row_homes(matrix)[0]))
    return bool(runs > np.count_nonzero(matrix.tile_elements))


def _tiles_of(matrix: Layout) -> Ints:
    """Where to work on each row: where it lies, unless that piles up rows that lie in pieces."""
    count, homes = matrix.shape[0], row_homes(matrix)[0]
    is_even = np.bincount(homes).max() <= SLACK * count / matrix.tiles + 1
    stays = is_even or (has_whole_rows(matrix) and not matrix.is_broadcast)
    return homes if stays else in_order(count, matrix.tiles)


def _gather_route(
    lookup: Lookup,
    known: ConstantRows,
    target: Target,
    table: Layout | None,
    landing: Layout | None,
) -> Stage:
    """`table` is given if entries may go to the tiles of their rows."""
    homes = in_order(lookup.all_rows, target.tiles) if table is None else row_homes(table)[0]
    if landing is not None:
        return gather_stage(known.rows, _tiles_of(landing), homes)
    choices = [in_order(lookup.all_entries, target.tiles)]
    if table is not None:
        choices.append(levelled(homes[known.rows], int(homes.max()) + 1, SLACK))
    stages = [gather_stage(known.rows, entries, homes) for entries in choices]
    return min(stages, key=lambda stage: _estimate(lookup, [stage], target).cycles)


def _scatter_route(
    lookup: Lookup, known: ConstantRows, target: Target, updates: Layout, landing: Layout | None
) -> list[Stage]:
    entries, last_wins = _tiles_of(updates), lookup.reduction == "none"
    if landing is not None:
        choices = [_tiles_of(landing)]
    else:
        choices = [in_order(lookup.all_rows, target.tiles)]
        if is_shuffled(updates):
            busiest = busiest_tiles(known.rows, entries, lookup.all_rows)
            choices.append(levelled(busiest, int(entries.max()) + 1, SLACK))
    routes = [
        scatter_stages(known.rows, entries, rows, target.tiles, last_wins) for rows in choices
    ]
    return min(routes, key=lambda stages: _estimate(lookup, stages, target).cycles)


def _made_layout(stage: Stage, rows: int, width: int, tiles: int) -> Layout:
    return stage.made.layout((rows, width), tiles)


def _needed_layout(stage: Stage, shape: Shape, tiles: int) -> Layout:
    return stage.needed.layout(shape, tiles)


def _in_few_pieces(b: Builder, stage: Stage, operand: Value) -> Value:
    """Each piece of a row would be a message to each tile that needs the row."""
    count, needed = operand.shape[0], len(stage.needed.rows)
    pieces = operand.layout.rows[:, 0, COUNT].sum() / count
    if pieces <= MOST_PIECES or pieces * needed <= count:
        return operand
    tiles = b.target.tiles
    return b.fetch(operand, RowList.of(in_order(count, tiles)).layout(operand.shape, tiles))


def _at_hand(
    b: Builder, stage: Stage, operand: Value
) -> tuple[list[Value | Whole], Callable[[], Ints]]:
    """A tile's own rows and its inbox, and a function that gives the terms' places in them."""
    layout, width = operand.layout, operand.shape[1]
    if len(operand.slots) > 1 or not has_whole_rows(layout):
        needed = b.site.once(_needed_layout, stage, operand.shape, b.target.tiles)
        inbox = b.fetch(_in_few_pieces(b, stage, operand), needed)
        return [inbox, inbox], lambda: ranks(stage.needed.tiles)[stage.numbers()] * width

    def places() -> Ints:
        is_sent, found = _crossing(stage, layout), ~row_homes(layout)[1][stage.needed.rows]
        found[is_sent] = ranks(stage.needed.tiles[is_sent]) * width
        return found[stage.numbers()]

    sent = b.site.once(_sent_layout, stage, layout)
    return [operand.whole(), b.fetch(operand, sent) if sent.elements else operand.whole()], places


def _crossing(stage: Stage, operand: Layout) -> Array:
    """Which of the rows that tiles need begin on another tile."""
    return np.asarray(row_homes(operand)[0][stage.needed.rows] != stage.needed.tiles)


def _sent_layout(stage: Stage, operand: Layout) -> Layout:
    is_sent = _crossing(stage, operand)
    return RowList(*(each[is_sent] for each in stage.needed)).layout(operand.shape, operand.tiles)


def _reduce(
    b: Builder, lookup: Lookup, stage: Stage, terms: Value, start: Value | None, out: Value
) -> None:
    (local, places), tiles = _at_hand(b, stage, terms), b.target.tiles
    rows = np.bincount(stage.made.tiles, None, tiles)
    listed = np.bincount(stage.made.tiles, stage.counts, tiles).astype(np.int64)

    def params() -> Params:
        lists = np.insert(places(), stage.counts.cumsum() - stage.counts, stage.counts)
        header = lookup.width, REDUCTIONS.index(str(lookup.reduction)), start is not None
        return Params.ragged(lists, np.append(0, (rows + listed).cumsum()), header)

    cycles = _vertex_cycles(lookup, stage, b.target, out.dtype, start is not None)
    footprint = Footprint(state=FIELD_BYTES * rows + COPY_STATE_BYTES * listed)
    operands = [start or local[0], *local]  # with no start, it ignores the first
    b.compute(listed_rows.reduce_rows, operands, [out], cycles, params, footprint=footprint)


def _note(b: Builder, stage: Stage, operand: Value, verb: str) -> None:
    made = np.bincount(stage.made.tiles)
    b.note(
        f"Its indices are constant, so it {verb} {len(stage.needed.rows):,} rows, of which"
        f" {_crossing(stage, operand.layout).sum():,} come from other tiles."
        f" The fullest tile makes {made.max():,} rows, and the mean is {made.mean():,.1f}."
    )


def _vertex_cycles(
    lookup: Lookup, stage: Stage, target: Target, dtype: DType, merges: bool = False
) -> Array:
    each = table_costs.listed_row(target, dtype, lookup.width, stage.counts + merges)
    return vertex_costs.start_cycles(target) + np.bincount(stage.made.tiles, each, target.tiles)


def _estimate(lookup: Lookup, stages: Sequence[Stage], target: Target) -> Estimate:
    cycles = code = memory = 0.0
    dtype, wide = lookup.dtype, lookup.partial_dtype
    for stage in stages:
        row_bytes, rows = lookup.width * dtype.itemsize, stage.most_received
        made = np.bincount(stage.made.tiles).max() * lookup.width * wide.itemsize
        if rows:
            cycles += target.sync_cycles + target.exchange_setup_cycles
            cycles += rows * row_bytes / target.exchange_bytes_per_cycle
        if row_bytes % WORD_BYTES:  # each row goes through a buffer at both ends
            cycles += 2 * rows * table_costs.listed_row(target, dtype, lookup.width, 1)
            row_bytes += 2 * (row_bytes + WORD_BYTES + COPY_STATE_BYTES)
        if stage.repeats or not lookup.gathers:
            cycles += target.launch_cycles + _vertex_cycles(lookup, stage, target, wide).max()
            code += COPY_STATE_BYTES * np.bincount(stage.term_tiles).max()
            code += FIELD_BYTES * np.bincount(stage.made.tiles).max()
        code += 2 * MESSAGE_CODE_BYTES * rows
        memory, dtype = max(memory, rows * row_bytes + made), wide
    # With fewer rows than tiles, some tiles hold more than their share of the table.
    row_bytes = lookup.width * lookup.dtype.itemsize
    surplus = row_bytes * (-lookup.all_rows % target.tiles) / target.tiles
    return Estimate(cycles + surplus / target.exchange_bytes_per_cycle, memory + code + surplus)
