"""A strategy's decisions, and the fragments and layouts that follow from them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from tilesim.graph.graph import Node, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.planner import Lowered, Placed, Planner
from tilesim.lowering.schedule import Schedule
from tilesim.lowering.site import Site
from tilesim.ops.views.remapping import Remap

SOURCE_SLOT = -1


class Placement:
    def __init__(self, schedule: Schedule, planner: Planner) -> None:
        self.schedule, self.planner = schedule, planner
        # The decisions.
        self.layouts: dict[Tensor, Layout] = {}  # of the free tensors
        self.options: dict[Node, Hashable] = {}
        self.remaps: dict[Tensor, Layout] = {}  # tensors copied once for all their consumers
        self.preloaded: dict[Node, frozenset[int]] = {}  # constant inputs whose copies stay
        # What follows. A tensor as a key of `lowered` stands for its remap.
        self.made: dict[Tensor, Placed] = {}
        self.placed: dict[Tensor, Placed] = {}  # as its consumers find it
        self.lowered: dict[Node | Tensor, Lowered] = {}
        # For `explain`.
        self.reasons: dict[Tensor, Callable[[], list[str]]] = {}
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
            if all(
                owner in constants and slot == SOURCE_SLOT
                for owner, slot in self.placed[tensor].homes
            )
        )

    def place(self, source: Tensor) -> None:
        """Settle an input or a constant."""
        self._settle(source, Placed(self.layouts[source], ((source, SOURCE_SLOT),)))

    def lower(self, node: Node) -> None:
        site = self.site(node)
        free = [self.layouts[out] for out in node.outputs if node.op.free_outputs]
        inputs = [self.placed[tensor] for tensor in node.inputs]
        self.lowered[node] = lowered = self.planner.lower(node, node.op, site, inputs, free)
        for index, tensor in enumerate(node.outputs):
            self._settle(tensor, lowered.output(index))

    def _settle(self, tensor: Tensor, placed: Placed) -> None:
        self.made[tensor] = self.placed[tensor] = placed
        self.lowered.pop(tensor, None)
        if tensor in self.remaps:
            site = self.planner.site_for((tensor.spec,), (tensor.spec,))
            remap = self.planner.lower(tensor, Remap(), site, [placed], [self.remaps[tensor]])
            self.lowered[tensor], self.placed[tensor] = remap, remap.output()
