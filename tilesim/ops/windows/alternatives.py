"""The partitions of a windowed problem that a search should try."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilesim.layouts import Layout
from tilesim.layouts.table import START
from tilesim.lowering.op import Way
from tilesim.lowering.site import Site
from tilesim.ops.windows import partitions
from tilesim.ops.windows.partitions import Travel
from tilesim.ops.windows.problem import AXES, Partition, Problem

# Cycles that a byte of preloaded weights must save. The lower, the more memory an op takes.
BYTE_PRICES = (0.1, 0.03)
MORE_PASSES = (1, 2, 4)
# A partition that fits how the input lies is tried up to this much slower, by the estimates.
WORTH_STAYING = 1.2
# So many times the room is tried, if that is so many times as fast.
MORE_ROOM, WORTH_ROOM = 2, 1.1
SIZES = (1, 1.25, 1.6, 2.5, 10)  # as multiples of the least


def alternatives(problem: Problem, site: Site, first: Partition, lying: Layout) -> list[Partition]:
    """`first` is the planner's own choice, and `lying` the input's layout in the problem's form."""
    found = site.once(_promising, problem, site, first)
    return [each for each in (*found, *_in_place(problem, site, lying)) if each != first]


def every_way(problem: Problem, site: Site, chosen: Partition) -> list[Way]:
    """In one pass, in as many as the chosen one has, and in twice as many."""
    found = []
    for passes in sorted({1, chosen.passes, 2 * chosen.passes}):
        for axis in partitions.pass_axes(problem, site.target, passes):
            ways = partitions.ways(problem, site, axis, passes)
            for way, figures in enumerate(zip(ways.estimates.cycles, ways.estimates.memory)):
                partition = ways.partition(way)
                is_chosen = replace(partition, order=chosen.order) == chosen
                found.append(Way(chosen if is_chosen else partition, *figures, is_chosen))
    return list({way.option: way for way in found}.values())


def fastest_by_size(problem: Problem, site: Site, most_passes: int) -> list[Way]:
    """For each number of passes, the ways that no smaller one beats, thinned out by size."""
    found = []
    for passes in (1, *(each for each in partitions.PASS_COUNTS if each <= most_passes)):
        for axis in partitions.pass_axes(problem, site.target, passes):
            ways = partitions.leading_ways(problem, site, axis, passes)
            cycles, memory = ways.estimates.scores, ways.estimates.memory
            best = {int(ways.estimates.within(x * memory.min()).argmin()) for x in SIZES}
            found += [Way(ways.partition(way), cycles[way], memory[way], False) for way in best]
    return sorted(found, key=lambda way: (way.cycles, way.bytes))


def _promising(problem: Problem, site: Site, first: Partition) -> list[Partition]:
    if site.tight:
        return list(_smaller(problem, site, first))
    return [*_faster(problem, site, first), *_roomier(problem, site, first)]


def _faster(problem: Problem, site: Site, first: Partition) -> Iterator[Partition]:
    travel = (
        Travel.NONE if 0 in site.preloaded else Travel.ALL,
        Travel.NONE if 1 in site.preloaded else Travel.SHARED,
    )
    ways = partitions.ways(problem, site, first.pass_axis, first.passes, travel)
    estimates = ways.estimates
    if site.preloaded:
        kept = first.passes * sum(ways.block_bytes[index] for index in site.preloaded)
        scores = [estimates.scores + price * kept for price in BYTE_PRICES]
    else:
        scores = [estimates.scores, estimates.scores + estimates.exchange + estimates.code]
    yield from (ways.partition(estimates.best(score)) for score in scores)
    if not site.preloaded:
        travel = Travel.SHARED, Travel.ALL
        ways = partitions.ways(problem, site, first.pass_axis, first.passes, travel)
        yield ways.partition(ways.estimates.best())


def _roomier(problem: Problem, site: Site, first: Partition) -> Iterator[Partition]:
    """The planner must guess at the free memory. A search knows, so it may try for more."""
    ways = partitions.leading_ways(problem, site, first.pass_axis, first.passes)
    present = ways.estimates.scores[ways.estimates.best()]
    room = min(MORE_ROOM * ways.estimates.room.bytes(), site.target.bytes_per_tile)
    for passes in {first.passes, max(first.passes // 2, 1), 1}:
        if first.pass_axis in partitions.pass_axes(problem, site.target, passes) or passes == 1:
            ways = partitions.leading_ways(problem, site, first.pass_axis, passes)
            cycles = ways.estimates.within(room)
            if cycles.min() * WORTH_ROOM < present:
                yield ways.partition(int(cycles.argmin()))


def _smaller(problem: Problem, site: Site, first: Partition) -> Iterator[Partition]:
    for passes in (first.passes * factor for factor in MORE_PASSES):
        found: list[tuple[float, int, Partition]] = []
        for axis in partitions.pass_axes(problem, site.target, passes):
            ways = partitions.leading_ways(problem, site, axis, passes)
            scores = np.log(ways.estimates.scores) + 4 * np.log(ways.estimates.memory)
            found.append((scores.min(), len(found), ways.partition(int(scores.argmin()))))
        if found:
            yield min(found)[-1]


def _in_place(problem: Problem, site: Site, lying: Layout) -> Iterator[Partition]:
    """If the input lies in a grid of blocks, the partition that leaves each block where it is."""
    if not 0 < len(lying.rows) == np.count_nonzero(lying.tile_elements):
        return
    parts = (*(len(np.unique(lying.rows[:, axis, START])) for axis in range(5)), 1)
    if np.prod(parts, dtype=float) != len(lying.rows):
        return
    travel = Travel.NONE, Travel.NONE if 1 in site.preloaded else Travel.SHARED
    ways = site.memo(
        (_in_place, problem, travel), lambda: partitions.ways(problem, site, travel=travel)
    )
    cycles = ways.estimates.scores + ways.block_bytes[0] / site.target.exchange_bytes_per_cycle
    same = (np.array((1, 1, *parts))[:, None] == np.array(ways.split)).all(axis=0)
    if (same & (ways.estimates.scores <= WORTH_STAYING * cycles.min())).any():
        yield Partition(parts, AXES)
