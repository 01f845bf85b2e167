"""A strategy's decisions, and the fragments and layouts that follow from them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Protocol

from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.planner import Home, Lowered, Placed, Planner
from tilesim.lowering.schedule import Schedule
from tilesim.lowering.site import Site
from tilesim.ops.views.remapping import Remap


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
        # What follows.
        self.made: dict[Tensor, Placed] = {}
        self.placed: dict[Tensor, Placed] = {}  # as its consumers find it
        self.lowered: dict[Node, Lowered] = {}  # the schedule's nodes, and those of the remaps
        self.remap_nodes: dict[Tensor, Node] = {}  # of each tensor that was ever remapped
        # For `explain`.
        self.reasons: dict[Tensor, Reason] = {}
        self.moves: list[tuple[tuple[Tensor, ...], str]] = []

    def known(self, tensor: Tensor) -> Layout:
        """A layout that a creator waits on. A free one is known before its op is lowered."""
        return self.placed[tensor].layout if tensor in self.placed else self.layouts[tensor]

    def site(self, node: Node) -> Site:
        site = self.planner.site(node, self.options.get(node))
        wanted = self.preloaded.get(node)
        return replace(site, preloaded=wanted & self.constant_inputs(node)) if wanted else site

    def constant_inputs(self, node: Node) -> frozenset[int]:
        """The inputs that are constants, or aliases of constants."""
        constants = self.schedule.graph.constants
        return frozenset(
            index
            for index, tensor in enumerate(node.inputs)
            if all(maker in constants for maker, _ in self.placed[tensor].homes)
        )

    def remap_node(self, tensor: Tensor) -> Node:
        """The node that copies a tensor for its consumers. It runs just before the first."""
        if tensor not in self.remap_nodes:
            copy = Tensor(tensor.graph, f"{tensor.name} remapped", tensor.spec)
            self.remap_nodes[tensor] = Node(Remap(), (tensor,), (copy,), order=-1)
        return self.remap_nodes[tensor]

    def is_remap(self, node: Node) -> bool:
        return self.remap_nodes.get(node.inputs[0]) is node

    def runs(self, node: Node) -> bool:
        """False for a node of which only the layouts are used, or a remap that was taken away."""
        if self.is_remap(node):
            return node in self.lowered and node.inputs[0] in self.schedule.read
        return node in self.schedule.executed

    def place(self, source: Tensor) -> None:
        """Settle an input or a constant."""
        self._settle(source, Placed(self.layouts[source], (source_home(source),)))

    def lower(self, node: Node) -> None:
        free = [self.layouts[out] for out in node.outputs if node.op.free_outputs]
        inputs = [self.placed[tensor] for tensor in node.inputs]
        self.lowered[node] = lowered = self.planner.lower(node, self.site(node), inputs, free)
        for index, tensor in enumerate(node.outputs):
            self._settle(tensor, lowered.output(index))

    def _settle(self, tensor: Tensor, placed: Placed) -> None:
        self.made[tensor] = self.placed[tensor] = placed
        if tensor in self.remaps:
            node = self.remap_node(tensor)
            remap = self.planner.lower(
                node, self.planner.site(node), [placed], [self.remaps[tensor]]
            )
            self.lowered[node], self.placed[tensor] = remap, remap.output()
        elif tensor in self.remap_nodes:
            self.lowered.pop(self.remap_nodes[tensor], None)
