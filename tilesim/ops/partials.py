"""Add up the partial results that several tiles of a grid hold for the same block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim.base.dtypes import DType, Ints
from tilesim.hardware import vertex_costs
from tilesim.hardware.target import Target
from tilesim.kernels import reductions
from tilesim.layouts import Layout, table
from tilesim.layouts.mappers import from_boxes
from tilesim.layouts.shared_blocks import LEAST_SHARE_BYTES, stored_once
from tilesim.layouts.table import COUNT, START, STRIDE
from tilesim.lowering.builder import Builder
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
    b: Builder, blocks: Layout, wide: DType, out: Value, work: Callable[[Value], None]
) -> None:
    """As `summed`, into `out`, which lies as `stored_once(blocks)` does."""
    groups = b.groups(blocks)
    if not groups.shared and wide == out.dtype:
        return work(out)
    partials = b.allocate(blocks, wide, "partials")
    work(partials)
    vertex = reductions.add_float_partials if wide.kind == "f" else reductions.add_integer_partials
    if not groups.shared:
        cycles = vertex_costs.cast(b.target, wide, out.dtype, blocks.tile_elements)
        return b.compute(vertex, [partials], [out], cycles)

    # From here a block is just a run of numbers, and each partial a row of one matrix.
    tiles = groups.members[blocks.tile_elements[groups.members] > 0]
    length, count = blocks.tile_elements[tiles], int(groups.size[tiles[0]])
    block, mine = np.divmod(np.arange(len(tiles)), count)
    ascending = np.argsort(tiles)

    def matrix(each: int, first: Any, rows: Any, begin: Any, end: Any) -> Layout:
        columns = np.broadcast_arrays(block * each + first, rows, begin, end - begin)
        top, height, left, width = (column[ascending] for column in columns)
        shape = (int(block[-1] + 1) * each, int(length.max()))
        return from_boxes(shape, tiles[ascending], [(top, height), (left, width)], blocks.tiles)

    partials = partials.view(matrix(count, mine, 1, 0, length))
    for stages_left in range(stage_count(count), 0, -1):
        teams = round(count ** (1 - 1 / stages_left))
        team = mine * teams // count
        first = vertex_costs.ceil_div(team * count, teams)
        rows = vertex_costs.ceil_div((team + 1) * count, teams) - first
        label = block * teams + team
        team_start = np.searchsorted(label, label)
        if teams == 1:
            share = out.layout.tile_elements[tiles]
            begin = np.cumsum(share) - share
            begin -= begin[team_start]
            result, end = out, begin + share
        else:
            size = np.searchsorted(label, label, side="right") - team_start
            place, grain = np.arange(len(tiles)) - team_start, LEAST_SHARE_BYTES // wide.itemsize
            grains = vertex_costs.ceil_div(length, grain)
            begin, end = (np.minimum(grains * (place + i) // size * grain, length) for i in (0, 1))
            result = b.allocate(matrix(teams, team, 1, begin, end), wide, "partials")
        inbox = b.fetch(partials, matrix(count, first, rows, begin, end))
        outputs = result.layout.tile_elements
        fan_in = inbox.layout.tile_elements // np.maximum(outputs, 1)
        b.compute(
            vertex, [inbox], [result], vertex_costs.reduce_columns(b.target, wide, outputs, fan_in)
        )
        partials, count, mine = result, teams, team
    return None


def land_in(
    b: Builder, blocks: Layout, wide: DType, out: Value, work: Callable[[Value], None]
) -> None:
    """As `summed`, into an `out` that lies anywhere: each tile fetches all partials of its part."""
    groups = b.groups(blocks)
    partials = b.allocate(blocks, wide, "partials")
    work(partials)
    count, outputs = int(groups.size[blocks.row_tiles[0]]), out.layout.tile_elements
    shape = count, *blocks.shape
    made = numbered(blocks.rows, groups.position[blocks.row_tiles])
    wanted = numbered(out.layout.rows, 0)
    wanted[:, 0, COUNT], wanted[:, 0, STRIDE] = count, outputs[out.layout.row_tiles]
    source = partials.view(Layout(shape, made, blocks.tiles, dense=True))
    inbox = b.fetch(source, Layout(shape, wanted, blocks.tiles, dense=True))
    cycles = vertex_costs.reduce_columns(b.target, wide, outputs, count)
    b.compute(reductions.add_float_partials, [inbox], [out], cycles)


def numbered(rows: Ints, numbers: Ints | int) -> Ints:
    """With a new first axis that tells partials apart, so that they are one tensor."""
    axis = table.blank(len(rows), 1)[:, :1]
    axis[:, 0, START], axis[:, 0, COUNT] = numbers, 1
    return np.concatenate([axis, rows], axis=1)
