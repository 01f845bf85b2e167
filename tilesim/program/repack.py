"""A second try at addresses, for when allocating in the order of birth leaves large gaps.

It places the largest variables first, each at the lowest address that is free for all its life.
The work grows with the pairs of variables that are live together, so it is not always tried.
"""

from __future__ import annotations

import heapq
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.jit.dispatchers import LEAN, cached
from tilesim.program.tree import Extent
from tilesim.program.variables import Variable

# Each times the number of tiles.
MOST_PAIRS = 500_000_000
MOST_ADDRESSES = 12_000_000
# Variables that are live for this share of the steps, such as sums of gradients, are stacked at
# the bottom, where they are nobody's rivals. Tiny ones, such as statistics, need less.
LASTING, LASTING_IF_TINY = 0.75, 0.05
TINY_BYTES = 8  # on average over the tiles


def repacked(
    groups: Sequence[Sequence[int]],
    variables: Sequence[Variable],
    lifetimes: Mapping[int, Extent],
    base: Ints,
    loops: Sequence[Extent] = (),
) -> tuple[Ints, Ints] | None:
    """The address of each group of variables that must share one, and the high-water mark."""
    if len(groups) * len(base) > MOST_ADDRESSES:
        return None
    # Most groups have the very same array of sizes as some other.
    arrays = [variables[group[0]].bytes for group in groups]
    _, examples, kinds = np.unique(list(map(id, arrays)), return_index=True, return_inverse=True)
    sizes = np.stack([arrays[each] for each in examples])
    firsts, lasts = np.array([lifetimes[group[0]] for group in groups]).T
    shares = np.where(sizes.mean(axis=1)[kinds] < TINY_BYTES, LASTING_IF_TINY, LASTING)
    is_lasting = lasts - firsts > shares * lasts.max()
    for first, last in loops:
        if last - first > lasts.max() / 2:  # so is what outlasts a loop of most steps
            is_lasting |= (firsts < first) & (last < lasts)
    passing = [() if lasting else group for group, lasting in zip(groups, is_lasting)]
    rivals = _rivals(passing, lifetimes, MOST_PAIRS // len(base))
    if rivals is None:
        return None
    addresses, height = np.empty((len(groups), len(base)), np.int64), np.full(len(groups), -1.0)
    for group in np.flatnonzero(is_lasting):
        addresses[group], base = base, base + arrays[group]
    top, order = base.copy(), np.argsort(-sizes.max(axis=1)[kinds], kind="stable")
    for group in order[~is_lasting[order]].tolist():
        placed = np.array([each for each in rivals[group] if height[each] >= 0], np.int64)
        addresses[group] = base
        _rise(group, placed[np.argsort(height[placed], kind="stable")], addresses, sizes, kinds)
        height[group] = addresses[group].sum()
        np.maximum(top, addresses[group] + arrays[group], out=top)
    return addresses, top


def _rivals(
    groups: Sequence[Sequence[int]], lifetimes: Mapping[int, Extent], most: int
) -> list[set[int]] | None:
    """For each group, those that are ever live with it."""
    spans = sorted(
        (*lifetimes[each], number) for number, group in enumerate(groups) for each in group
    )
    firsts, lasts, _ = np.reshape(spans, (-1, 3)).T
    live_at_birth = np.arange(len(spans)) - np.searchsorted(np.sort(lasts), firsts)
    if live_at_birth.sum() > most:
        return None
    rivals: list[set[int]] = [set() for _ in groups]
    live: list[tuple[int, int]] = []
    for first, last, group in spans:
        while live and live[0][0] < first:
            heapq.heappop(live)
        rivals[group].update(map(operator.itemgetter(1), live))
        heapq.heappush(live, (last, group))
    for group, others in enumerate(rivals):
        for other in others:
            rivals[other].add(group)
    return rivals


def _rise(group: int, rivals: Ints, addresses: Ints, sizes: Ints, kinds: Ints) -> None:
    """Lift the group above each rival that it overlaps, until it overlaps none."""
    own, size = addresses[group], sizes[kinds[group]]
    lifted = 1
    while lifted:
        lifted = 0
        for rival in rivals:
            other, other_size = addresses[rival], sizes[kinds[rival]]
            for tile in range(len(own)):
                end = other[tile] + other_size[tile]
                overlaps = max(own[tile], other[tile]) < min(own[tile] + size[tile], end)
                own[tile] = end if overlaps else own[tile]
                lifted += overlaps


_rise = cached(_rise, **LEAN)  # as under `jit`, but vectorised
