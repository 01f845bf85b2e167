"""The splits that the estimates like best."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.strategies.splitting.estimates import Cuts, Estimates

LINK_LIMITS = 8
STARTS = 4
# Pricing a split takes time as the square of its chips.
MOST_PRICING = 20_000


def fastest_splits(estimates: Estimates, chips: int, slack: float = 1) -> list[Cuts]:
    """Those over at most `chips` that seem to fit in `slack` times a tile, the fastest first.

    A beat lasts as long as the slowest chip and the slowest link together. So the chips are
    balanced under each of several limits on the links, and the best splits are then polished.
    """
    cycles, limit = estimates.chip_cycles(), slack * estimates.target.bytes_per_tile
    fits = [estimates.chip_bytes(later) <= limit for later in range(chips)]
    links, beats = estimates.link_cycles, dict[Cuts, float]()
    for link in np.unique(np.quantile(links, np.linspace(0, 1, LINK_LIMITS), method="higher")):
        allowed = np.where(links <= link, cycles, np.inf)
        for slowest, cuts in _balanced(estimates, (np.where(x, allowed, np.inf) for x in fits)):
            crossed = links[list(cuts)]
            beat = slowest + crossed.max(initial=0)
            beats[cuts] = (estimates.count - 1) * beat + crossed.sum()
    priced: dict[Cuts, int] = {}
    for start in sorted(beats, key=beats.__getitem__)[:STARTS]:
        _polish(start, estimates, limit, priced)
    return sorted(priced, key=lambda cuts: (priced[cuts], len(cuts)))


def leanest_split(estimates: Estimates, chips: int) -> Cuts:
    """The one with the emptiest fullest chip."""
    tables = map(estimates.chip_bytes, range(chips))
    return min(_balanced(estimates, tables), key=lambda found: found[0])[1]


def _neighbours(cuts: Cuts, blocks: int, reach: int) -> Iterator[Cuts]:
    """With one cut left out or moved."""
    ends = 0, *cuts, blocks
    for number, cut in enumerate(cuts):
        yield *cuts[:number], *cuts[number + 1 :]
        lowest, highest = max(ends[number] + 1, cut - reach), min(ends[number + 2] - 1, cut + reach)
        for moved in range(lowest, highest + 1):
            yield *cuts[:number], moved, *cuts[number + 1 :]


def _balanced(estimates: Estimates, tables: Iterable[Array]) -> Iterator[tuple[float, Cuts]]:
    """For each number of chips, the least that the dearest chip can cost, and the cuts for that.

    `tables` has the cost of each run of blocks for the last chip, for the one before, and so on.
    """
    ends = np.arange(estimates.blocks + 1)
    best, choices = np.where(ends == estimates.blocks, 0, np.inf), []
    for cost in tables:
        dearest = np.where(ends > ends[:, None], np.maximum(cost, best), np.inf)
        # Of equally good ends, the one that least crosses.
        is_best = dearest == dearest.min(axis=1, keepdims=True)
        choices.append(np.where(is_best, estimates.link_cycles, np.inf).argmin(axis=1))
        best = dearest.min(axis=1)
        if best[0] < np.inf:
            cuts = [0]
            for choice in choices[:0:-1]:
                cuts.append(int(choice[cuts[-1]]))
            yield float(best[0]), tuple(cuts[1:])


def _polish(cuts: Cuts, estimates: Estimates, limit: float, priced: dict[Cuts, int]) -> None:
    """Go on to the best neighbour while that is faster."""
    budget = MOST_PRICING // (len(cuts) + 1) ** 2
    reach = max(budget // (8 * max(len(cuts), 1)), 1)
    priced[cuts] = estimates.cycles_of(cuts)
    while budget > 0:
        near = [cuts]
        for other in _neighbours(cuts, estimates.blocks, reach):
            if other not in priced and budget > 0 and max(estimates.bytes_of(other)) <= limit:
                priced[other], budget = estimates.cycles_of(other), budget - 1
            if other in priced:
                near.append(other)
        if (best := min(near, key=priced.__getitem__)) == cuts:
            return
        cuts = best
