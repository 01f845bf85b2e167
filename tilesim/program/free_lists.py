"""First-fit allocation on all tiles at once."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.jit.dispatchers import helper, jit

BEGIN, END = range(2)
ENDLESS = 2**62


class FreeLists:
    """Each tile's free ranges, in the order of their addresses. The last has no end."""

    def __init__(self, base: Ints) -> None:
        self.top = base.copy()  # the high-water mark
        self._counts = np.ones(len(base), np.int64)
        self._ranges = np.zeros((len(base), 8, 2), np.int64)
        self._ranges[:, 0, BEGIN], self._ranges[:, 0, END] = base, ENDLESS

    def take(self, sizes: Ints, floors: Ints) -> Ints:
        """The lowest free addresses that are not below `floors`."""
        addresses = np.zeros(len(sizes), np.int64)
        self._make_room(_take(self._ranges, self._counts, sizes, floors, addresses, self.top))
        return addresses

    def give_back(self, addresses: Ints, sizes: Ints) -> None:
        self._make_room(_give_back(self._ranges, self._counts, addresses, sizes))

    def _make_room(self, longest: int) -> None:
        """Either call adds at most one range to a list."""
        if longest == self._ranges.shape[1]:
            self._ranges = np.concatenate([self._ranges, np.zeros_like(self._ranges)], axis=1)


@helper
def _replace(ranges: Ints, count: int, at: int, old: int, new: int) -> int:
    """Put `new` unset ranges in the place of `old` ones, and give the new count."""
    if new > old:
        for i in range(count - 1, at + old - 1, -1):
            ranges[i + 1, BEGIN], ranges[i + 1, END] = ranges[i, BEGIN], ranges[i, END]
    elif new < old:
        for i in range(at + old, count):
            ranges[i - 1, BEGIN], ranges[i - 1, END] = ranges[i, BEGIN], ranges[i, END]
    return count + new - old


@jit
def _take(lists: Ints, counts: Ints, sizes: Ints, floors: Ints, addresses: Ints, top: Ints) -> int:
    longest = 0
    for tile in range(len(sizes)):
        ranges, size, at = lists[tile], sizes[tile], 0
        if size == 0:
            continue
        while max(ranges[at, BEGIN], floors[tile]) + size > ranges[at, END]:
            at += 1
        begin, end = ranges[at, BEGIN], ranges[at, END]
        address = max(begin, floors[tile])
        below, above = int(begin < address), int(address + size < end)
        counts[tile] = _replace(ranges, counts[tile], at, 1, below + above)
        if below:
            ranges[at, BEGIN], ranges[at, END] = begin, address
        if above:
            ranges[at + below, BEGIN], ranges[at + below, END] = address + size, end
        addresses[tile], top[tile] = address, max(top[tile], address + size)
        longest = max(longest, counts[tile])
    return longest


@jit
def _give_back(lists: Ints, counts: Ints, addresses: Ints, sizes: Ints) -> int:
    longest = 0
    for tile in range(len(sizes)):
        ranges, begin, end = lists[tile], addresses[tile], addresses[tile] + sizes[tile]
        if begin == end:
            continue
        at, joined = 0, 0
        while ranges[at, END] < begin:
            at += 1
        if ranges[at, END] == begin:
            begin, joined = ranges[at, BEGIN], 1
        if ranges[at + joined, BEGIN] == end:
            end, joined = ranges[at + joined, END], joined + 1
        counts[tile] = _replace(ranges, counts[tile], at, joined, 1)
        ranges[at, BEGIN], ranges[at, END] = begin, end
        longest = max(longest, counts[tile])
    return longest
