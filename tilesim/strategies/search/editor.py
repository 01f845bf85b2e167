"""Change a placement's decisions, plan again only the ops that notice, and take it back."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.program.actions import Copy, Delivery
from tilesim.strategies.gains import Gain, Kind
from tilesim.strategies.placement import Placement
from tilesim.strategies.run_order import RunTime
from tilesim.strategies.search.wishes import Consumer, consumers_of, wish_of

PROBED_TWINS = 2
_ABSENT = object()
Mark = tuple[int, tuple[int, ...]]


@dataclass(frozen=True)
class Move:
    """New decisions. `subjects` and `text` are for `explain`; None takes a decision back."""

    kind: Kind
    subjects: tuple[Tensor, ...]
    text: str
    layouts: Mapping[Tensor, Layout] = field(default_factory=dict)
    options: Mapping[Node, Hashable] = field(default_factory=dict)
    preloaded: Mapping[Node, frozenset[int]] = field(default_factory=dict)
    remaps: Mapping[Tensor, Layout | None] = field(default_factory=dict)
    landings: Mapping[Node, Layout | None] = field(default_factory=dict)

    def gain(self, cycles: int, size: int) -> Gain:
        return Gain(self.kind, self.subjects, self.text, cycles, size)


class Editor:
    def __init__(self, placement: Placement) -> None:
        self.placement, schedule = placement, placement.schedule
        self._time = RunTime(placement)
        free = (t for t in schedule.free if t.size and t not in schedule.graph.pinned)
        self.consumers = {tensor: consumers_of(placement, tensor) for tensor in free}
        self.feeders: dict[Node, list[Tensor]] = defaultdict(list)
        # A free tensor that only one op takes, and can create, follows that op's changes of mind.
        self.followers: dict[Node, list[Consumer]] = defaultdict(list)
        self._last_wish: dict[Consumer, Hashable] = {}
        for consumers in self.consumers.values():
            for each in consumers:
                self.feeders[each.node].append(each.tensor)
            direct = [each for each in consumers if each.is_direct]
            if (
                len(direct) == 1
                and placement.planner.roles(direct[0].node)[direct[0].index].creates
            ):
                self.followers[direct[0].node].append(direct[0])
                wish = wish_of(placement, direct[0])
                self._last_wish[direct[0]] = wish and wish.key
        self._log: list[tuple[dict[Any, Any], Any, Any]] = []
        self._queue: list[tuple[int, Node]] = []
        self._queued: set[Node] = set()
        self.touched: list[Node | Tensor] = []

    @property
    def cycles(self) -> int:
        """Of a run, by the clock."""
        return self._time.cycles

    @property
    def work(self) -> int:
        """The cycles of all chips together."""
        return sum(self._time.sections)

    def is_copied(self, consumer: Consumer) -> bool:
        """Whether each run copies the tensor on its way into the consumer."""
        deliveries = self.placement.lowered[consumer.node].fragment.deliveries
        return any(each.source.origin == consumer.index for each in deliveries)

    def deliveries(self, consumer: Consumer) -> tuple[Delivery, ...]:
        """The consumer's copies of the tensor or, if it takes no other, of anything at all."""
        node = consumer.node
        return tuple(
            each
            for each in self.placement.lowered[node].fragment.deliveries
            if each.source.origin == consumer.index or len(node.inputs) == 1
        )

    def copy_cycles(self, consumer: Consumer) -> int:
        """What a run would spend on those deliveries, as a step of their own."""
        if not (deliveries := self.deliveries(consumer)):
            return 0
        copy = Copy(deliveries, None, self.placement.planner.target)
        return consumer.node.times * copy.cost.cycles

    def mark(self) -> Mark:
        return len(self._log), tuple(self._time.sections)

    def undo(self, mark: Mark) -> list[Node | Tensor]:
        """Go back to a mark, and say which nodes and tensors that changes."""
        length, self._time.sections[:] = mark
        changed = []
        while len(self._log) > length:
            table, key, old = self._log.pop()
            if old is _ABSENT:
                table.pop(key, None)
            else:
                table[key] = old
            if table is self.placement.lowered or table is self.placement.made:
                changed.append(key)
        return changed

    def apply(self, move: Move, must_gain: bool = False) -> list[Node | Tensor]:
        """Make a move, and say which nodes and tensors that changes.

        If it `must_gain` cycles, it is refused part way once the first of many equal layers lose.
        """
        placement = self.placement
        self.touched, self._queue, self._queued = [], [], set()
        for node, option in move.options.items():
            self._set(placement.options, node, option)
            self._push(node)
        for node, indices in move.preloaded.items():
            self._set(placement.preloaded, node, indices)
            self._push(node)
        for node, landing in move.landings.items():
            self._set(placement.landings, node, _ABSENT if landing is None else landing)
            self._push(node)
        for tensor, layout in move.layouts.items():
            self._set(placement.layouts, tensor, layout)
        for tensor, remap in move.remaps.items():
            self._set(placement.remaps, tensor, _ABSENT if remap is None else remap)
        for tensor in (*move.layouts, *move.remaps):
            self._refresh(tensor)
        led: set[Node] = set()
        twins = move.options.keys() | move.landings.keys()
        is_probed = must_gain and len(twins) >= 2 * PROBED_TWINS
        work_at_twins: list[int] = []
        while self._queue:
            node = self._queue[0][1]
            if node not in led:
                led.add(node)
                if is_probed and node in twins:
                    work_at_twins.append(self.work)
                    _require_promise(work_at_twins)
                self._lead(node, move)
            else:
                self._queued.remove(heapq.heappop(self._queue)[1])
                self._redo(node, node.outputs)
        return self.touched

    def _lead(self, node: Node, move: Move) -> None:
        for consumer in self.followers.get(node, ()):
            wish = wish_of(self.placement, consumer)
            if wish is not None and wish.key != self._last_wish[consumer]:
                self._set(self._last_wish, consumer, wish.key)
                if consumer.tensor not in move.layouts:
                    self._set(self.placement.layouts, consumer.tensor, wish)
                    self._refresh(consumer.tensor)

    def _refresh(self, tensor: Tensor) -> None:
        if tensor.producer is None:
            self._redo(None, (tensor,))
        else:
            self._push(tensor.producer)

    def _redo(self, node: Node | None, tensors: tuple[Tensor, ...]) -> None:
        placement = self.placement
        nodes = [] if node is None else [node]
        for tensor in tensors:
            nodes += placement.added_nodes(tensor)
        before = [placement.placed[tensor] for tensor in tensors]
        self._remember(placement.lowered, nodes)
        self._remember(placement.streamed, tensors)
        self._remember(placement.made, tensors)
        self._remember(placement.placed, tensors)
        self._time.count(nodes, -1)
        if node is None:
            placement.place(tensors[0])
        else:
            placement.lower(node)
        self._time.count(nodes, 1)
        self.touched += [*nodes, *tensors]
        for tensor, old in zip(tensors, before):
            new = placement.placed[tensor]
            if new.homes != old.homes or new.layout.key != old.layout.key:
                for consumer, _ in placement.schedule.consumers[tensor]:
                    self._push(consumer)

    def _push(self, node: Node) -> None:
        if node not in self._queued:
            self._queued.add(node)
            heapq.heappush(self._queue, (node.order, node))

    def _remember(self, table: dict[Any, Any], keys: Iterable[Any]) -> None:
        self._log += [(table, key, table.get(key, _ABSENT)) for key in keys]

    def _set(self, table: dict[Any, Any], key: Any, value: Any) -> None:
        self._remember(table, [key])
        if value is _ABSENT:
            table.pop(key, None)
        else:
            table[key] = value


def _require_promise(work_at_twins: list[int]) -> None:
    """The first layer may differ from the rest, so it alone does not decide."""
    if len(work_at_twins) == PROBED_TWINS + 1 and all(a < b for a, b in pairwise(work_at_twins)):
        raise Error("the move loses in each layer so far")
