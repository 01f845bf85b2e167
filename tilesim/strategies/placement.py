"""A strategy's decisions, and the fragments and layouts that follow from them."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from tilesim.graph.blocks import Entry, Stream, nodes_of
from tilesim.graph.context import Written
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.layouts.streams import in_stream_order
from tilesim.lowering.planner import Home, Lowered, Placed, Planner
from tilesim.lowering.schedule import Schedule
from tilesim.lowering.site import Site
from tilesim.ops.views.remap import Remap
from tilesim.strategies.gains import Gain
from tilesim.strategies.rewrites import Rewrites


class Reason(Protocol):
    """Why a free tensor has its layout. It is put into words only for `explain`."""

    def lines(self) -> list[str]: ...


@dataclass(frozen=True)
class Stated:
    sentence: str
    then: Reason | None = None

    def lines(self) -> list[str]:
        return [self.sentence] if self.then is None else [self.sentence, *self.then.lines()]


def source_home(tensor: Tensor) -> Home:
    """The one variable of an input or a constant."""
    return tensor, 0


class Placement:
    def __init__(self, schedule: Schedule, planner: Planner) -> None:
        self.schedule, self.planner = schedule, planner
        # The decisions.
        self.layouts: dict[Tensor, Layout] = {}  # of the free tensors
        self.options: dict[Node, Hashable] = {}
        self.remaps: dict[Tensor, Layout] = {}  # tensors copied once for all their consumers
        self.preloaded: dict[Node, frozenset[int]] = {}  # constant inputs whose copies stay
        self.landings: dict[Node, Layout] = {}  # where an op delivers its result
        self.inlined: set[Written] = set()  # ops that have code of their own, and are no Calls
        self.late_inputs = False  # whether each input is streamed in at its first use
        self.drops_homes = False  # whether a constant that only kept copies need has no home
        self.rewrites: Rewrites | None = None  # which made the schedule's graph, if any did
        # What follows.
        self.made: dict[Tensor, Placed] = {}
        self.placed: dict[Tensor, Placed] = {}  # as its consumers find it
        self.streamed: dict[Tensor, Placed] = {}  # inputs and constants, as the host sends them
        self.lowered: dict[Node, Lowered] = {}  # the schedule's nodes, and the added ones
        # Copies that the graph does not have, for each tensor that has ever needed one.
        self._remap_nodes: dict[Tensor, Node] = {}
        self._arrival_nodes: dict[Tensor, Node] = {}
        self._added: set[Node] = set()
        # For `explain`.
        self.reasons: dict[Tensor, Reason] = {}
        self.rule = "unwind"  # which gave the first layouts
        self.gains: list[Gain] = []

    def copy(self) -> Placement:
        """To change freely. The nodes of added copies stay the same objects."""
        other = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set | list):
                setattr(other, name, value.copy())
        return other

    def may_lose_home(self, tensor: Tensor) -> bool:
        """A pinned constant lies where it is told to, and another program may read it there."""
        graph = self.schedule.graph
        return self.drops_homes and tensor in graph.constants and tensor not in graph.pinned

    def function_of(self, node: Node) -> Written | None:
        """The op whose Call the node may be a part of."""
        return None if node.function in self.inlined else node.function

    def arrivals(self) -> dict[Node | None, list[Tensor]]:
        """The inputs that are streamed in just before each node, or at the start."""
        inputs = self.schedule.inputs.values()
        is_late = self.late_inputs and self.planner.options.micro_batches is None
        first_use = self.schedule.first_uses(self.planner.inplace) if is_late else {}
        arriving: dict[Node | None, list[Tensor]] = {}
        for tensor in inputs:
            is_copied = any(map(self.runs, self.added_nodes(tensor)))
            arriving.setdefault(None if is_copied else first_use.get(tensor), []).append(tensor)
        return arriving

    def body(self) -> list[Entry]:
        """The schedule's, with each input that is late streamed in just before its first use."""
        late = {node: inputs for node, inputs in self.arrivals().items() if node is not None}
        if not late:
            return self.schedule.body
        moved = {Stream("input", x.name) for inputs in late.values() for x in inputs}
        entries: list[Entry] = []
        for entry in self.schedule.body:
            entries += (Stream("input", x.name) for y in nodes_of(entry) for x in late.get(y, ()))
            if entry not in moved:
                entries.append(entry)
        return entries

    def known(self, tensor: Tensor) -> Layout:
        """A layout that a creator waits on. A free one is known before its op is lowered."""
        return self.placed[tensor].layout if tensor in self.placed else self.layouts[tensor]

    def site(self, node: Node) -> Site:
        site = self.planner.site(node, self.options.get(node))
        wanted = self.preloaded.get(node, frozenset()) | node.op.kept_inputs
        return site.changed(preloaded=wanted & self.constant_inputs(node)) if wanted else site

    def constant_inputs(self, node: Node) -> frozenset[int]:
        """The inputs that are constants, or aliases of constants."""
        constants = self.schedule.graph.constants
        return frozenset(
            index
            for index, tensor in enumerate(node.inputs)
            if all(maker in constants for maker, _ in self.placed[tensor].homes)
        )

    def remap_node(self, tensor: Tensor) -> Node | None:
        """The node that copies a tensor for its consumers. It runs just before the first."""
        if tensor in self.remaps and tensor not in self._remap_nodes:
            self._remap_nodes[tensor] = self._add_copy(tensor, f"{tensor.name} remapped")
        return self._remap_nodes.get(tensor)

    def arrival_node(self, tensor: Tensor) -> Node | None:
        """The node that takes an input from the order of its stream to its layout."""
        if self.planner.options.rearrange == "host" or tensor.name not in self.schedule.inputs:
            return None
        if tensor not in self._arrival_nodes:
            self._arrival_nodes[tensor] = self._add_copy(tensor, f"{tensor.name} rearranged")
        return self._arrival_nodes[tensor]

    def added_nodes(self, tensor: Tensor) -> list[Node]:
        """Those that may copy a tensor, in their order."""
        return [node for node in (self.arrival_node(tensor), self.remap_node(tensor)) if node]

    def chip_of(self, entry: Node | Tensor) -> int:
        if isinstance(entry, Node):
            entry = entry.inputs[0] if self.is_added(entry) else entry.outputs[0]
        return entry.place.chip

    def is_added(self, node: Node) -> bool:
        return node in self._added

    def runs(self, node: Node) -> bool:
        """False for a node of which only the layouts are used, or a copy that is not needed."""
        if self.is_added(node):
            return node in self.lowered and node.inputs[0] in self.schedule.read
        return node in self.schedule.executed

    def place(self, source: Tensor) -> None:
        """Settle an input or a constant."""
        layout, homes = self.layouts[source], (source_home(source),)
        placed = self.streamed[source] = Placed(layout, homes)
        if node := self.arrival_node(source):
            self.lowered.pop(node, None)
            if not in_stream_order(layout):
                self.streamed[source] = Placed(self.planner.site(node).linear(source.spec), homes)
                placed = self._copy(node, self.streamed[source], layout)
        self._settle(source, placed)

    def output_layouts(self, node: Node) -> list[Layout]:
        """Those that the strategy, and not the op, decides."""
        if node.op.free_outputs:
            return [self.layouts[output] for output in node.outputs]
        return [self.landings[node]] if node in self.landings else []

    def lower(self, node: Node) -> None:
        inputs = [self.placed[tensor] for tensor in node.inputs]
        lowered = self.planner.lower(node, self.site(node), inputs, self.output_layouts(node))
        self.lowered[node] = lowered
        for index, tensor in enumerate(node.outputs):
            self._settle(tensor, lowered.output(index))

    def _settle(self, tensor: Tensor, placed: Placed) -> None:
        self.made[tensor] = self.placed[tensor] = placed
        if node := self.remap_node(tensor):
            self.lowered.pop(node, None)
            if tensor in self.remaps:
                self.placed[tensor] = self._copy(node, placed, self.remaps[tensor])

    def _add_copy(self, tensor: Tensor, name: str) -> Node:
        node = Node(Remap(), (tensor,), (Tensor(tensor.graph, name, tensor.spec),), order=-1)
        self._added.add(node)
        return node

    def _copy(self, node: Node, source: Placed, layout: Layout) -> Placed:
        self.lowered[node] = self.planner.lower(node, self.planner.site(node), [source], [layout])
        return self.lowered[node].output()
