"""Add up the partial results that several tiles hold for the same elements, in stages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilesim.base.dtypes import DType, Ints
from tilesim.hardware import vertex_costs
from tilesim.hardware.target import Target
from tilesim.kernels import reductions
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout, memory_order, table
from tilesim.layouts.loops import Loops, nest
from tilesim.layouts.mappers import from_boxes
from tilesim.layouts.overlap import restrict
from tilesim.layouts.shared_blocks import LEAST_SHARE_BYTES, find_groups, stored_once
from tilesim.layouts.table import COUNT, HOME, START, STRIDE, TILE
from tilesim.lowering.builder import Builder
from tilesim.lowering.memo import Memo
from tilesim.program.variables import Value

TWO_STAGES_FROM = 16
THREE_STAGES_FROM = 125


def stage_count(partials: Any) -> Any:
    return 1 + 1 * (partials >= TWO_STAGES_FROM) + (partials >= THREE_STAGES_FROM)


def estimate(target: Target, dtype: DType, elements: Any, partials: Any) -> tuple[Any, Any]:
    """The cycles, and those of them spent in exchange, to add up a block of `elements`."""
    stages = stage_count(partials) * (partials > 1)
    fan_in = np.ceil(partials ** (1 / stage_count(partials)))
    share = np.maximum(elements / fan_in, np.minimum(elements, LEAST_SHARE_BYTES / dtype.itemsize))
    later = np.where(stages > 1, 1 + 1 / fan_in, stages)
    wire = later * share * (fan_in - 1) * dtype.itemsize / target.exchange_bytes_per_cycle
    exchange = wire + stages * target.exchange_setup_cycles
    own = share * dtype.itemsize / target.copy_bytes_per_cycle
    summing = later * (own + vertex_costs.reduce_columns(target, dtype, np.ceil(share), fan_in))
    return exchange + summing + stages * (target.sync_cycles + 2 * target.launch_cycles), exchange


def summed(
    b: Builder, blocks: Layout, wide: DType, dtype: DType, work: Callable[[Value], None]
) -> Value:
    """The sum of what `work` writes into each tile's block, divided among the block's tiles."""
    out = b.allocate(stored_once(blocks, dtype.itemsize), dtype)
    sum_into(b, blocks, wide, out, work)
    return out


def sum_into(
    b: Builder,
    blocks: Layout,
    wide: DType,
    out: Value,
    work: Callable[[Value], None],
    anywhere: bool = False,
    largest: bool = False,
    leaves: Callable[[Value], None] | None = None,
) -> None:
    """As `summed`, into `out`, which lies as `stored_once(blocks)` does unless `anywhere`.

    With `largest` it takes the maximum of the partials, and not their sum. `leaves` is given the
    partials of the last stage in place of a vertex, and must itself launch one that sums them.
    """
    groups = b.groups(blocks)
    if not groups.shared and wide == out.dtype:
        return work(out)
    partials = b.allocate(blocks, wide, "partials")
    work(partials)
    vertex = reductions.float_partials(largest)
    if wide.kind != "f":
        vertex = reductions.add_integer_partials
    last = leaves or (lambda inbox: _combine(b, vertex, inbox, out))
    if not groups.shared:
        if leaves is not None:
            return leaves(partials)
        cycles = vertex_costs.cast(b.target, wide, out.dtype, blocks.tile_elements)
        return b.compute(vertex, [partials], [out], cycles)
    if anywhere:
        stages = b.site.once(_one_stage, blocks, out.layout, b.site.remembered)
    else:
        stages = b.site.once(_stages, blocks, out.layout, wide.itemsize, b.site.remembered)
    partials = partials.view(stages.made)
    for inbox, result in zip(stages.inboxes, stages.results):
        sums = b.allocate(result, wide, "partials")
        _combine(b, vertex, b.fetch(partials, inbox), sums)
        partials = sums
    return last(b.fetch(partials, stages.inboxes[-1]))


class _Stages(NamedTuple):
    made: Layout  # the first partials, as one tensor
    inboxes: list[Layout]  # what each stage fetches
    results: list[Layout]  # of all stages but the last


def _one_stage(blocks: Layout, out: Layout, memo: Memo) -> _Stages:
    """Each tile fetches all partials of its part."""
    groups = memo.call(find_groups, blocks)
    count, wanted = int(groups.size[blocks.row_tiles[0]]), _numbered(out.rows, 0)
    wanted[:, 0, COUNT] = count
    wanted[:, 0, STRIDE] = out.tile_elements[out.row_tiles]
    inbox = Layout((count, *out.shape), wanted, blocks.tiles, dense=True)
    return _Stages(memo.call(_told_apart, blocks, memo), [inbox], [])


def _told_apart(blocks: Layout, memo: Memo) -> Layout:
    groups = memo.call(find_groups, blocks)
    shape = (int(groups.size[blocks.row_tiles[0]]), *blocks.shape)
    rows = _numbered(blocks.rows, groups.position[blocks.row_tiles])
    return Layout(shape, rows, blocks.tiles, dense=True)


def _stages(blocks: Layout, out: Layout, itemsize: int, memo: Memo) -> _Stages:
    """Here a block is just a run of numbers, and each partial a row of one matrix."""
    groups = memo.call(find_groups, blocks)
    tiles = groups.members[blocks.tile_elements[groups.members] > 0]
    length, count = blocks.tile_elements[tiles], int(groups.size[tiles[0]])
    block, mine = np.divmod(np.arange(len(tiles)), count)
    ascending = np.argsort(tiles)

    def matrix(each: int, first: Any, rows: Any, begin: Any, end: Any) -> Layout:
        columns = np.broadcast_arrays(block * each + first, rows, begin, end - begin)
        top, height, left, width = (column[ascending] for column in columns)
        shape = (int(block[-1] + 1) * each, int(length.max()))
        return from_boxes(shape, tiles[ascending], [(top, height), (left, width)], blocks.tiles)

    stages = _Stages(matrix(count, mine, 1, 0, length), [], [])
    for stages_left in range(stage_count(count), 0, -1):
        teams = round(count ** (1 - 1 / stages_left))
        team = mine * teams // count
        first = vertex_costs.ceil_div(team * count, teams)
        rows = vertex_costs.ceil_div((team + 1) * count, teams) - first
        label = block * teams + team
        team_start = np.searchsorted(label, label)
        if teams == 1:
            share = out.tile_elements[tiles]
            begin = np.cumsum(share) - share
            begin -= begin[team_start]
            stages.inboxes.append(matrix(count, first, rows, begin, begin + share))
            break
        size = np.searchsorted(label, label, side="right") - team_start
        place, grain = np.arange(len(tiles)) - team_start, LEAST_SHARE_BYTES // itemsize
        grains = vertex_costs.ceil_div(length, grain)
        begin, end = (np.minimum(grains * (place + i) // size * grain, length) for i in (0, 1))
        stages.inboxes.append(matrix(count, first, rows, begin, end))
        stages.results.append(matrix(teams, team, 1, begin, end))
        count, mine = teams, team
    return stages


def by_teams(b: Builder, partials: Value, final: Layout, teams: int) -> tuple[Value, Layout, Loops]:
    """Fetch partials that overlap in any way to `teams` copies of `final`, each on its own tiles.

    It gives what arrived, the layout of those copies, and the loops from the one to the other.
    """
    rows, used = partials.layout.rows, int(np.count_nonzero(final.tile_elements))
    rows = rows[np.lexsort((rows[:, HOME, TILE], *rows[:, :HOME, START].T))]
    owners = np.concatenate([final.rotated(team * used).rows for team in range(teams)])
    pairs = np.ascontiguousarray(final.tree.pairs(rows)[:, ::-1])
    pairs[:, 0] += pairs[:, 1] % teams * len(final.rows)
    pairs = pairs[np.argsort(owners[pairs[:, 0], HOME, TILE], kind="stable")]
    pieces = restrict(rows, owners, pairs)
    pieces[:, HOME, TILE] = owners[pairs[:, 0], HOME, TILE]
    memory_order.pack_in_place(pieces)
    made, wanted = (
        Layout((len(rows), *partials.shape), each, b.target.tiles, dense=True)
        for each in (_numbered(rows, np.arange(len(rows))), _numbered(pieces, pairs[:, 1]))
    )
    nests = nest([pieces, owners], np.stack([np.arange(len(pieces)), pairs[:, 0]], axis=1))
    inbox = b.fetch(partials.view(made), wanted)
    return inbox, Layout(final.shape, owners, final.tiles, dense=True), nests


def _combine(b: Builder, vertex: Vertex, inbox: Value, out: Value) -> None:
    outputs = out.layout.tile_elements
    fan_in = inbox.layout.tile_elements // np.maximum(outputs, 1)
    cycles = vertex_costs.reduce_columns(b.target, inbox.dtype, outputs, fan_in)
    b.compute(vertex, [inbox], [out], cycles)


def _numbered(rows: Ints, numbers: Ints | int) -> Ints:
    """With a new first axis that tells partials apart, so that they are one tensor."""
    axis = table.blank(len(rows), 1)[:, :1]
    axis[:, 0, START], axis[:, 0, COUNT] = numbers, 1
    return np.concatenate([axis, rows], axis=1)
