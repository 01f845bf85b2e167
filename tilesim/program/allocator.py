"""Give every variable an address on every tile, using freed addresses again.

From the bottom, a tile holds its code, what is always live, and the temporaries. The frames of
functions start where the temporaries do, and what is live during a Call lies above its frame.
"""

from __future__ import annotations

import bisect
import functools
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.program.code import code_by_part
from tilesim.program.free_lists import FreeLists
from tilesim.program.liveness import liveness_of
from tilesim.program.program import Draft, Program, Step
from tilesim.program.repack import repacked
from tilesim.program.rows import SharedRows
from tilesim.program.tree import Call, Extent, Function, Outline
from tilesim.program.variables import Variable

LARGE_GAPS = 0.01  # as a share of all that a tile holds


def allocate(drafts: Sequence[Draft]) -> list[Program]:
    """They have the same variables. All their code is resident, and temporaries share addresses."""
    outlines, target = [Outline(draft.body) for draft in drafts], drafts[0].target
    codes = [code_by_part(outlines, target, chip) for chip in range(target.chips)]
    programs = [_allocated(*each, codes) for each in zip(drafts, outlines)]
    top = np.max([each.tile_bytes for each in programs], axis=0)
    return [replace(each, tile_bytes=top) for each in programs]


def _allocated(draft: Draft, outline: Outline[Step], codes: Sequence[dict[str, Ints]]) -> Program:
    variables = draft.variables
    lifetimes = liveness_of(outline).lifetimes()
    for index, variable in enumerate(variables):
        if variable.kind == "always_live":
            lifetimes[index] = Extent(0, len(outline.leaves) - 1)

    addresses: dict[int, Ints] = {}
    tops = []
    for chip, code in enumerate(codes):
        own = [index for index in lifetimes if variables[index].chip == chip]
        calls = [each for each in outline.calls if chip in outline.leaves[each[1].first].chips]
        base = np.sum(list(code.values()), axis=0)
        placed, top = _on_one_chip(own, calls, variables, lifetimes, base, outline.repeats)
        addresses.update(placed)
        tops.append(top)

    nowhere, never = np.zeros_like(tops[0]), Extent(len(outline.leaves), -1)
    uses = np.array([lifetimes.get(index, never) for index in range(len(variables))]).reshape(-1, 2)
    return Program(
        **vars(draft),
        steps=outline.leaves,
        times=outline.times,
        first_use=uses[:, 0],
        last_use=uses[:, 1],
        addresses=[addresses.get(index, nowhere) for index in range(len(variables))],
        code={part: np.concatenate([code[part] for code in codes]) for part in codes[0]},
        tile_bytes=np.concatenate(tops),
    )


def _on_one_chip(
    own: Sequence[int],
    calls: Sequence[tuple[Call[Step], Extent]],
    variables: Sequence[Variable],
    lifetimes: Mapping[int, Extent],
    base: Ints,
    loops: Sequence[Extent],
) -> tuple[dict[int, Ints], Ints]:
    """The addresses of the chip's own variables, and its high-water mark."""
    addresses: dict[int, Ints] = {}
    for index in sorted(own):
        if variables[index].kind == "always_live":
            addresses[index], base = base, base + variables[index].bytes

    frames = _Frames(calls, variables, lifetimes, base)
    addresses.update(frames.addresses)
    others = [index for index in own if index not in addresses]
    placed, top = _first_fit(others, variables, lifetimes, base, frames.floor)
    addresses.update(placed)
    top = np.maximum(top, frames.top)

    groups = [*frames.groups(), *([index] for index in others)]
    if _has_large_gaps(groups, variables, lifetimes, base, top):
        second = repacked(groups, variables, lifetimes, base, loops)
        if second is not None:
            is_lower, shared = second[1] < top, SharedRows()
            top = np.minimum(top, second[1])
            for group, row in zip(groups, second[0]):
                addresses.update(
                    dict.fromkeys(group, shared(np.where(is_lower, row, addresses[group[0]])))
                )
    return addresses, top


def _has_large_gaps(
    groups: Sequence[Sequence[int]],
    variables: Sequence[Variable],
    lifetimes: Mapping[int, Extent],
    base: Ints,
    top: Ints,
) -> bool:
    """On the fullest tile."""
    tile = int(top.argmax())
    changes: Counter[int] = Counter()
    for index in itertools.chain(*groups):
        size = int(variables[index].bytes[tile])
        changes[lifetimes[index].first] += size
        changes[lifetimes[index].last + 1] -= size
    live = max(itertools.accumulate(changes[step] for step in sorted(changes)), default=0)
    return bool(top[tile] - base[tile] - live > LARGE_GAPS * top[tile])


def _first_fit(
    chosen: Iterable[int],
    variables: Sequence[Variable],
    lifetimes: Mapping[int, Extent],
    base: Ints,
    floor: Callable[[Extent], Ints],
) -> tuple[dict[int, Ints], Ints]:
    """The addresses of the chosen variables, and the high-water mark."""

    def birth_order(index: int) -> tuple[int, int, int]:
        # Of those born together the longest-lived goes lowest, which leaves fewer holes.
        return lifetimes[index].first, -lifetimes[index].last, index

    free, shared = FreeLists(base), SharedRows()
    addresses: dict[int, Ints] = {}
    live: list[tuple[int, int]] = []
    for index in sorted(chosen, key=birth_order):
        lifetime = lifetimes[index]
        while live and live[0][0] < lifetime.first:
            _, dead = heapq.heappop(live)
            free.give_back(addresses[dead], variables[dead].bytes)
        addresses[index] = shared(free.take(variables[index].bytes, floor(lifetime)))
        heapq.heappush(live, (lifetime.last, index))
    return addresses, free.top


class _Frames:
    """The addresses of all Calls' variables. A function's first Call decides them."""

    def __init__(
        self,
        calls: Sequence[tuple[Call[Step], Extent]],
        variables: Sequence[Variable],
        lifetimes: Mapping[int, Extent],
        base: Ints,
    ) -> None:
        self._variables, self._lifetimes, self._base = variables, lifetimes, base
        self.addresses: dict[int, Ints] = {}
        self.top = base
        self._first: dict[Function, tuple[Call[Step], Extent]] = {}
        self._calls = [call for call, _ in calls]
        self._functions = [call.function for call, _ in calls]
        # With the steps that copy in and out.
        self._extents = [Extent(body.first - 1, body.last + 1) for _, body in calls]
        self._ends: dict[tuple[Function, int, int], Ints] = {}
        for (call, _), extent in zip(calls, self._extents):
            first, _ = self._first.setdefault(call.function, (call, extent))
            if first is call:
                placed, top = _first_fit(call.frame, variables, lifetimes, base, lambda _: base)
                self.addresses.update(placed)
                self.top = np.maximum(self.top, top)
            else:
                for own, model in zip(call.frame, first.frame, strict=True):
                    self.addresses[own] = self.addresses[model]
        self._tops = {
            function: self._end(function, 0, extent.last - extent.first)
            for function, (_, extent) in self._first.items()
        }

    def groups(self) -> list[tuple[int, ...]]:
        """The variables that have the same place in their function's frame."""
        frames: dict[Function, list[tuple[int, ...]]] = {}
        for call in self._calls:
            frames.setdefault(call.function, []).append(call.frame)
        return [group for each in frames.values() for group in zip(*each)]

    def floor(self, lifetime: Extent) -> Ints:
        """The end of all frame variables that are live at some time within `lifetime`."""
        begin = bisect.bisect_left(self._extents, lifetime.first, key=lambda each: each.last)
        end = bisect.bisect_right(self._extents, lifetime.last, key=lambda each: each.first)
        within = set(self._functions[begin + 1 : max(end - 1, 0)])  # these Calls lie wholly in it
        ends = [self._tops[function] for function in within]
        for number in {begin, end - 1} if begin < end else ():
            call = self._extents[number]
            first, last = max(lifetime.first, call.first), min(lifetime.last, call.last)
            ends.append(self._end(self._functions[number], first - call.first, last - call.first))
        return functools.reduce(np.maximum, ends, self._base)

    def _end(self, function: Function, first: int, last: int) -> Ints:
        """Of the variables that are live between these steps, counted from a Call's start."""
        if (function, first, last) not in self._ends:
            call, extent = self._first[function]
            end = self._base
            for index in call.frame:
                born, dies = (each - extent.first for each in self._lifetimes[index])
                if born <= last and first <= dies:
                    end = np.maximum(end, self.addresses[index] + self._variables[index].bytes)
            self._ends[function, first, last] = end
        return self._ends[function, first, last]
