"""What each op costs and holds, and what would cross each cut, from a plan for one chip."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.passes.locate_ops import Locations, locate, placed_ops
from tilesim.passes.prepare import in_plain_ops
from tilesim.strategies.rules import by_rule


class Load(NamedTuple):
    """A tensor, as the links and the tiles see it."""

    name: str
    bytes: int
    on_fullest_tile: int


@dataclass
class Shared:
    """Bytes that a chip holds once, if it has any of these ops."""

    bytes: float
    ops: set[int] = field(default_factory=set)


class Survey:
    """`ops` are the forward ops as the user wrote them; cut `i` is just before op `i`.

    Each stands for its parts, its backward ops and its weights' updates too.
    """

    def __init__(self, graph: Graph, planner: Planner, rule: str) -> None:
        self.ops = placed_ops(graph)
        # With an op's number for its chip, every node that the passes make tells whose it is.
        numbered = locate(graph, {node: number for number, node in enumerate(self.ops)}).graph
        schedule = Schedule(in_plain_ops(numbered, planner).graph, planner)
        self._placement = by_rule.place(schedule, planner, rule)
        self._locations = Locations(schedule.graph)
        count = max(len(self.ops), 1)
        self.cycles = np.zeros((2, count))  # forward and backward, for one micro-batch
        self.working_bytes = np.zeros(count)  # on the fullest tile, while the op runs
        self.may_cut = np.zeros(count, bool)
        self.held: dict[Hashable, Shared] = {}  # constants, states and code, by the tile
        self.saved: dict[Tensor, Shared] = {}  # what backward ops need, by the tile
        self._reach: dict[tuple[Tensor, bool], set[int]] = defaultdict(set)
        for node in schedule.nodes:
            if node in schedule.executed and not node.writes:
                self._add(node)
        for output in schedule.outputs.values():  # the host takes each from one chip
            chip, backward = self._locations[output]
            for tensor in self._locations.travelling(output):
                if not self._is_resident(tensor):
                    self._reach[tensor, backward].add(chip)
        self._allow_for_uneven_tiles()
        for node in schedule.nodes:
            if node.writes and node.is_in_loop:
                self._keep_updates_in_one_stage(node)

    def crossing(self, backward: bool) -> Iterator[tuple[range, Load]]:
        """Each tensor that would cross some cuts in this direction, with those cuts."""
        for (tensor, is_read_backward), readers in self._reach.items():
            home = self._locations[tensor]
            if backward and is_read_backward and min(readers) < home.chip:
                yield range(min(readers) + 1, home.chip + 1), self._load(tensor)
            elif not backward and not is_read_backward and max(readers) > home.chip:
                yield range(home.chip + 1, max(readers) + 1), self._load(tensor)

    def _add(self, node: Node) -> None:
        placement, (op, backward) = self._placement, self._locations[node]
        fragment, count = placement.lowered[node].fragment, placement.planner.options.micro_batches
        if node.outputs[0] not in self._locations.loose:
            self.may_cut[op] = True
        if not fragment.actions:
            return
        if count is None or node.is_in_loop:
            self.cycles[int(backward), op] += fragment.cycles * node.times / (count or 1)
        code = fragment if node.function else node
        self.held.setdefault(code, Shared(float(np.mean(fragment.code_bytes)))).ops.add(op)
        taken = 0
        for tensor in self._read_by(node):
            if self._is_resident(tensor):
                self.held.setdefault(tensor, Shared(self._mean_bytes(tensor))).ops.add(op)
                continue
            taken += self._load(tensor).on_fullest_tile
            self._reach[tensor, backward].add(op)
            if backward and not self._locations[tensor].backward:
                self.saved.setdefault(tensor, Shared(self._mean_bytes(tensor))).ops.add(op)
        self.working_bytes[op] = max(self.working_bytes[op], fragment.live_bytes.max() + taken)

    def _read_by(self, node: Node) -> set[Tensor]:
        """The tensors that would travel for it."""
        roles = self._placement.planner.roles(node)
        read = (tensor for tensor, role in zip(node.inputs, roles) if role.reads)
        return {each for tensor in read for each in self._locations.travelling(tensor)}

    def _is_resident(self, tensor: Tensor) -> bool:
        """The sums of gradients, which are made before the micro-batches, are too."""
        schedule, node = self._placement.schedule, tensor.producer
        if node is None:
            return schedule.is_resident(tensor)
        is_outside = self._placement.planner.options.micro_batches and not node.is_in_loop
        return bool(is_outside) and tensor in self._locations.loose

    def _allow_for_uneven_tiles(self) -> None:
        tensors = [each for each in self.held if isinstance(each, Tensor)]
        layouts = (self._placement.made[each].layout for each in tensors)
        total = sum(layout.tile_elements * x.dtype.itemsize for layout, x in zip(layouts, tensors))
        if np.any(total):
            for tensor in tensors:
                self.held[tensor].bytes *= np.max(total) / np.mean(total)

    def _keep_updates_in_one_stage(self, update: Node) -> None:
        """The next micro-batch must find a state's new value where it reads the state."""
        for state, value, _ in update.writes:
            home, made = self._locations[state], self._locations[value]
            if made.backward and not home.backward:
                self.may_cut[home.chip + 1 :] = False
            elif home.turn < made.turn:
                first, last = sorted((home.chip, made.chip))
                self.may_cut[first + 1 : last + 1] = False

    def _mean_bytes(self, tensor: Tensor) -> float:
        return tensor.nbytes / self._placement.planner.target.tiles

    def _load(self, tensor: Tensor) -> Load:
        most = int(self._placement.made[tensor].layout.tile_elements.max())
        size = tensor.dtype.itemsize
        return Load(tensor.name, tensor.size * size, most * size)
