"""A second try at addresses, for when allocating in the order of birth leaves large gaps.

It places the largest variables first, each at the lowest address that is free for all its life.
The work grows with the pairs of variables that are live together, so it is not always tried.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

import numpy as np

from tilesim.dtypes import Ints
from tilesim.jit import jit
from tilesim.program.tree import Extent
from tilesim.program.variables import Variable

# Each times the number of tiles.
MOST_PAIRS = 500_000_000
MOST_ADDRESSES = 8_000_000


def repacked(
    groups: Sequence[Sequence[int]],
    variables: Sequence[Variable],
    lifetimes: Mapping[int, Extent],
    base: Ints,
) -> tuple[Ints, Ints] | None:
    """The address of each group of variables that must share one, and the high-water mark."""
    if len(groups) * len(base) > MOST_ADDRESSES:
        return None
    rivals = _rivals(groups, lifetimes, MOST_PAIRS // len(base))
    if rivals is None:
        return None
    sizes = np.stack([variables[group[0]].bytes for group in groups])
    addresses, height = np.zeros_like(sizes), np.full(len(groups), -1.0)
    for group in np.argsort(-sizes.max(axis=1), kind="stable").tolist():
        placed = np.array([each for each in rivals[group] if height[each] >= 0], np.int64)
        addresses[group] = base
        _rise(group, placed[np.argsort(height[placed], kind="stable")], addresses, sizes)
        height[group] = addresses[group].sum()
    return addresses, np.maximum((addresses + sizes).max(axis=0), base)


def _rivals(
    groups: Sequence[Sequence[int]], lifetimes: Mapping[int, Extent], most: int
) -> list[set[int]] | None:
    """For each group, those that are ever live with it."""
    spans = sorted(
        (*lifetimes[each], number) for number, group in enumerate(groups) for each in group
    )
    rivals: list[set[int]] = [set() for _ in groups]
    live: list[tuple[int, int]] = []
    pairs = 0
    for first, last, group in spans:
        while live and live[0][0] < first:
            heapq.heappop(live)
        pairs += len(live)
        if pairs > most:
            return None
        for _, other in live:
            rivals[group].add(other)
            rivals[other].add(group)
        heapq.heappush(live, (last, group))
    return rivals


@jit
def _rise(group: int, rivals: Ints, addresses: Ints, sizes: Ints) -> None:
    """Lift the group above each rival that it overlaps, until it overlaps none."""
    own, size = addresses[group], sizes[group]
    lifted = 1
    while lifted:
        lifted = 0
        for rival in rivals:
            other, other_size = addresses[rival], sizes[rival]
            for tile in range(len(own)):
                end = other[tile] + other_size[tile]
                overlaps = max(own[tile], other[tile]) < min(own[tile] + size[tile], end)
                own[tile] = end if overlaps else own[tile]
                lifted += overlaps
