"""The one scheduler. It gives work a start on the chips, the links and the host's line.

Work starts as soon as all that it occupies is free, in the order in which it is listed. A pipeline
goes in beats: its chips work at once, and then its links all copy.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple

from tilesim.program import tree
from tilesim.program.tree import Leaf

HOST = "the host's line"


class Work(NamedTuple):
    occupies: tuple[Hashable, ...]  # chips by their numbers, links, and HOST
    cycles: int


def crossing(sender: int, receiver: int) -> tuple[Hashable, ...]:
    """What a transfer occupies: both chips, and each link between them."""
    low, high = sorted((sender, receiver))
    return sender, receiver, *((chip, chip + 1) for chip in range(low, high))


def streaming_line(chip: int) -> Hashable:
    return "the line to Streaming Memory", chip


class Clock:
    def __init__(self) -> None:
        self.end = 0
        # When each thing is free, and the number of the work that last had it.
        self._free: dict[Hashable, tuple[int, int]] = defaultdict(lambda: (0, -1))
        self._waited_for: list[int] = []
        self._last = -1

    def earliest(self, work: Work) -> int:
        return max((self._free[each][0] for each in work.occupies), default=0)

    def start(self, work: Work) -> int:
        start, before = max(map(self._free.__getitem__, work.occupies), default=(0, -1))
        end, number = start + work.cycles, len(self._waited_for)
        self._waited_for.append(before)
        for each in work.occupies:
            self._free[each] = end, number
        if end >= self.end:
            self.end, self._last = end, number
        return start

    def critical(self) -> Iterator[int]:
        """The numbers of the work that the end waits for, last first. Their cycles add up to it."""
        number = self._last
        while number >= 0:
            yield number
            number = self._waited_for[number]


class Slot(NamedTuple, Generic[Leaf]):
    part: Leaf | tree.Block[Leaf]
    work: Work
    start: int
    inner: Timetable[Leaf] | Beats[Leaf] | None


class Timetable(Generic[Leaf]):
    """One pass through a body."""

    def __init__(self, body: tree.Sequence[Leaf], work_of: Callable[[Leaf], Work]) -> None:
        self._clock = Clock()
        self.slots: list[Slot[Leaf]] = []
        for part in body.parts:
            inner: Timetable[Leaf] | Beats[Leaf] | None = None
            if isinstance(part, tree.Pipeline):
                inner = Beats(part, work_of)
                work = Work(inner.occupies, inner.cycles)
            elif isinstance(part, tree.Repeat | tree.Call):
                inner = Timetable(part.body, work_of)
                work = Work(inner.occupies, _count(part) * inner.cycles)
            else:
                work = work_of(part)
            self.slots.append(Slot(part, work, self._clock.start(work), inner))
        self.cycles: int = self._clock.end

    @property
    def occupies(self) -> tuple[Hashable, ...]:
        kinds = dict.fromkeys(slot.work.occupies for slot in self.slots)
        return tuple(dict.fromkeys(itertools.chain(*kinds)))

    @property
    def beats(self) -> Beats[Leaf] | None:
        """Of its pipeline. A program has at most one."""
        return next((x.inner for x in self.slots if isinstance(x.inner, Beats)), None)

    def waits(self, times: int = 1) -> Iterator[tuple[Leaf, int]]:
        """The leaves that the end waits for, and how often."""
        for number in self._clock.critical():
            part, _, _, inner = self.slots[number]
            if inner is None:
                yield part, times  # type: ignore[misc]
            else:
                yield from inner.waits(times * _count(part))

    def starts(self, offset: int = 0) -> Iterator[tuple[Leaf, int]]:
        """When each leaf first starts."""
        return _starts(self.slots, offset)


def _starts(slots: Iterable[Slot[Leaf]], offset: int) -> Iterator[tuple[Leaf, int]]:
    for part, _, start, inner in slots:
        if inner is None:
            yield part, offset + start  # type: ignore[misc]
        else:
            yield from inner.starts(offset + start)


def _count(part: object) -> int:
    return part.count if isinstance(part, tree.Repeat) else 1


@dataclass(frozen=True)
class Stretch:
    """Equal beats of a pipeline. In each, the chips work at once, and then the links copy."""

    beats: int
    stages: range  # those that work
    chips: tuple[int, ...]  # of each of these stages
    stage_cycles: tuple[int, ...]  # likewise
    slowest_chip: int
    work_cycles: int  # of that chip, in one beat
    slowest_link: int  # the stage that sends on it
    link_cycles: int  # of that link, with its sync
    first_beat: int
    start: int  # counted from the pipeline's

    @property
    def beat_cycles(self) -> int:
        return self.work_cycles + self.link_cycles

    @property
    def cycles(self) -> int:
        return self.beats * self.beat_cycles


class Beats(Generic[Leaf]):
    """A pipeline as it fills, runs and drains."""

    def __init__(self, pipeline: tree.Pipeline[Leaf], work_of: Callable[[Leaf], Work]) -> None:
        self.pipeline = pipeline
        tables = [Timetable(body, work_of) for body in pipeline.bodies]
        self.stages, self.links = tables[::2], tables[1::2]
        self.occupies = tuple(dict.fromkeys(each for table in tables for each in table.occupies))
        self._pieces = [_pieces(table, chip) for table, chip in zip(self.stages, pipeline.chips)]
        self.stretches: list[Stretch] = []
        self._piece_starts: dict[int, dict[tuple[int, int], int]] = {}  # by first beat
        self.cycles: int = 0
        first_beat = 0
        for stages, beats in tree.stretches(pipeline.count, len(pipeline.chips)):
            self.stretches.append(self._stretch(stages, beats, first_beat))
            self.cycles += self.stretches[-1].cycles
            first_beat += beats

    def _stretch(self, stages: range, beats: int, first_beat: int) -> Stretch:
        """A chip does its stages in turn. The chip that is ready first gets the host's line."""
        chips, clock, starts = self.pipeline.chips, Clock(), {}
        queues: dict[int, deque[tuple[int, int, Work]]] = defaultdict(deque)
        for stage in stages:
            queues[chips[stage]] += ((stage, *each) for each in self._pieces[stage])
        ends = dict.fromkeys(queues, 0)
        ready = sorted((0, chip) for chip, queue in queues.items() if queue)
        while ready:
            _, chip = heapq.heappop(ready)
            stage, first_slot, work = queues[chip].popleft()
            starts[stage, first_slot] = clock.start(work)
            ends[chip] = starts[stage, first_slot] + work.cycles
            if queues[chip]:
                heapq.heappush(ready, (ends[chip], chip))
        self._piece_starts[first_beat] = starts
        sends = [*(table.cycles for table in self.links), 0]
        link = max(stages, key=sends.__getitem__)
        return Stretch(
            beats,
            stages,
            chips[stages.start : stages.stop],
            tuple(self.stages[stage].cycles for stage in stages),
            max(ends, key=ends.__getitem__),
            clock.end,
            link,
            sends[link],
            first_beat,
            self.cycles,
        )

    def slots(self, stretch: Stretch, stage: int) -> list[Slot[Leaf]]:
        """A stage's slots, with their starts counted from that of a beat of this stretch."""
        starts, shift, slots = self._piece_starts[stretch.first_beat], 0, []
        for number, slot in enumerate(self.stages[stage].slots):
            if (stage, number) in starts:
                shift = starts[stage, number] - slot.start
            slots.append(slot._replace(start=slot.start + shift))
        return slots

    def waits(self, times: int = 1) -> Iterator[tuple[Leaf, int]]:
        stages, links = Counter[int](), Counter[int]()
        for stretch in self.stretches:
            links[stretch.slowest_link] += stretch.beats
            for stage, chip in zip(stretch.stages, stretch.chips):
                stages[stage] += stretch.beats * (chip == stretch.slowest_chip)
        for tables, beats in ((self.stages, stages), (self.links, links)):
            for number, table in enumerate(tables):
                yield from table.waits(times * beats[number])

    def starts(self, offset: int = 0) -> Iterator[tuple[Leaf, int]]:
        for stretch in self.stretches:
            stage, begin = stretch.stages[-1], offset + stretch.start
            if stage == stretch.first_beat:  # its first micro-batch has just arrived
                yield from _starts(self.slots(stretch, stage), begin)
                for link in self.links[stage : stage + 1]:
                    yield from link.starts(begin + stretch.work_cycles)


def _pieces(table: Timetable[Leaf], chip: int) -> list[tuple[int, Work]]:
    """A stage's runs of slots that use the host's line or do not, each with its first slot."""
    pieces, done = [], 0
    numbered = enumerate(table.slots)
    for streams, run in itertools.groupby(numbered, lambda each: HOST in each[1].work.occupies):
        numbers, slots = zip(*run)
        end = max(done, *(slot.start + slot.work.cycles for slot in slots))
        pieces.append((numbers[0], Work((chip, HOST) if streams else (chip,), end - done)))
        done = end
    return pieces
