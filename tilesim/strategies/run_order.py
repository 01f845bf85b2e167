"""A placement on the clock: the order in which its chips' work runs, and how long that takes."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence

from tilesim.graph.blocks import Entry, Pipeline, Stream, Transfer, nodes_of
from tilesim.graph.tensor import Node, Tensor
from tilesim.program import tree
from tilesim.program.clock import Clock, Timetable, Work, crossing
from tilesim.strategies.placement import Placement


def run_order(placement: Placement) -> list[Entry]:
    """The schedule's body. Each transfer comes as soon as it is wanted and both chips are free."""
    entries = placement.body()
    if not any(isinstance(each, Transfer) for each in entries):
        return entries
    return list(_Orderer(placement, entries).ordered())


def cycles_of(placement: Placement, node: Node) -> int:
    return node.times * placement.lowered[node].fragment.cycles if placement.runs(node) else 0


def _occupied(placement: Placement, entry: Entry) -> tuple[Hashable, ...]:
    graph = placement.schedule.graph
    if isinstance(entry, Transfer):
        return crossing(entry.sender, entry.receiver)
    if isinstance(entry, Stream):
        return ((graph.inputs if entry.kind == "input" else graph.outputs)[entry.name].place.chip,)
    if isinstance(entry, Pipeline):
        return tuple({stage.chip: None for stage in entry.stages})
    return tuple({node.outputs[0].place.chip: None for node in nodes_of(entry)})


class _Orderer:
    """Each chip keeps the order of its own work, in which a transfer is the receiver's."""

    def __init__(self, placement: Placement, entries: Sequence[Entry]) -> None:
        self._placement, self._entries, self._clock = placement, entries, Clock()
        self._work = [
            Work(_occupied(placement, x), sum(cycles_of(placement, y) for y in nodes_of(x)))
            for x in entries
        ]
        self._queues: dict[Hashable, deque[int]] = defaultdict(deque)
        self._needs: dict[int, set[int]] = defaultdict(set)
        self._waiting: dict[tuple[int, int], list[int]] = defaultdict(list)  # transfers, by route
        self._done: set[int] = set()
        makers: dict[Tensor, int] = {}
        sent_from: dict[Hashable, list[int]] = defaultdict(list)
        for number, entry in enumerate(entries):
            nodes, chips = nodes_of(entry), self._work[number].occupies
            self._needs[number] = {makers[x] for node in nodes for x in node.inputs if x in makers}
            makers.update((x, number) for node in nodes for x in node.outputs)
            if isinstance(entry, Stream) and entry.kind == "input":
                makers[placement.schedule.inputs[entry.name]] = number
            if isinstance(entry, Transfer):
                chips = (entry.receiver,)
                self._waiting[entry.sender, entry.receiver].append(number)
                sent_from[entry.sender].append(number)
            elif any(node.writes for node in nodes):  # what it overwrites may have to leave first
                self._needs[number].update(x for chip in chips for x in sent_from[chip])
            for chip in chips:
                self._queues[chip].append(number)

    def ordered(self) -> Iterator[Entry]:
        while heads := {queue[0] for queue in self._queues.values() if queue}:
            number = min(filter(self._is_ready, heads), key=self._urgency)
            entry, batch = self._entries[number], [number]
            if isinstance(entry, Transfer):
                entry, batch = self._everything_ready(entry)
            self._clock.start(self._work[number]._replace(cycles=self._cycles(batch)))
            self._done.update(batch)
            for queue in self._queues.values():
                while queue and queue[0] in self._done:
                    queue.popleft()
            yield entry

    def _is_ready(self, number: int) -> bool:
        if not self._needs[number] <= self._done:
            return False
        chips = () if isinstance(self._entries[number], Transfer) else self._work[number].occupies
        return all(self._queues[chip][0] == number for chip in chips)

    def _urgency(self, number: int) -> tuple[int, int, int]:
        """Work that takes no time may add to a transfer. Any other would keep it waiting."""
        work, is_transfer = self._work[number], isinstance(self._entries[number], Transfer)
        return self._clock.earliest(work), 1 if is_transfer else 2 * bool(work.cycles), number

    def _everything_ready(self, first: Transfer) -> tuple[Transfer, list[int]]:
        """It shares the sync."""
        route = first.sender, first.receiver
        batch = [each for each in self._waiting[route] if self._needs[each] <= self._done]
        self._waiting[route] = [each for each in self._waiting[route] if each not in batch]
        joined = Transfer(*route)
        sends, receives = zip(*(nodes_of(self._entries[each]) for each in batch))
        joined.body += [*sends, *receives]
        return joined, batch

    def _cycles(self, batch: Iterable[int]) -> int:
        return sum(self._work[each].cycles for each in batch)


class RunTime:
    """A placement's cycles by the clock, kept up to date as its nodes are planned again.

    Consecutive work of one chip is one section, whose cycles are the sum of its nodes'.
    """

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._occupies: list[tuple[Hashable, ...]] = []
        self._section_of: dict[Node, int] = {}
        parts: list[int | tree.Block[int]] = []
        for key, run in itertools.groupby(run_order(placement), self._kind):
            if isinstance(key, Pipeline):
                bodies = tuple(tree.Sequence((self._section([x]),)) for x in key.body)
                chips = tuple(stage.chip for stage in key.stages)
                parts.append(tree.Pipeline(key.count, chips, bodies))
            else:
                parts.append(self._section(list(run)))
        self._body = tree.Sequence(tuple(parts))
        outline = tree.Outline(self._body)
        self._times = outline.times
        self.sections = [0] * len(self._occupies)
        self.count(placement.lowered, 1)

    def count(self, nodes: Iterable[Node], sign: int) -> None:
        """Add the nodes' present cycles, or take them away."""
        placement = self._placement
        for node in nodes:
            if cycles := cycles_of(placement, node):
                taker = node
                if placement.is_added(node):  # a copy runs just before its first consumer
                    takers = (each for each, _ in placement.schedule.consumers[node.inputs[0]])
                    taker = next(takers, node.inputs[0].producer or node)
                self.sections[self._section_of.get(taker, -1)] += sign * cycles

    @property
    def cycles(self) -> int:
        if len(self.sections) == 1:
            return self.sections[0]

        def work(section: int) -> Work:
            return Work(self._occupies[section], self.sections[section] // self._times[section])

        return Timetable(self._body, work).cycles

    def _kind(self, entry: Entry) -> Hashable:
        return entry if isinstance(entry, Pipeline) else _occupied(self._placement, entry)

    def _section(self, entries: Sequence[Entry]) -> int:
        nodes = (node for entry in entries for node in nodes_of(entry))
        self._section_of.update(dict.fromkeys(nodes, len(self._occupies)))
        self._occupies.append(_occupied(self._placement, entries[0]))
        return len(self._occupies) - 1
