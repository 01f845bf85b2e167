"""What the passes that a search may choose have in common.

Each has `find`, which lists the changes that it could make, and `apply`, which makes some of them.
They take a graph of plain ops, with its loops and stages.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from tilesim.graph.blocks import Block, Function
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.owners import Owners
from tilesim.ops.elementwise.op import ByChannel, Elementwise, Scaling


class Change(NamedTuple):
    nodes: tuple[Node, ...]  # those that it replaces
    kind: Hashable  # equal for changes that should pay alike
    detail: Any = None  # for the pass itself

    @property
    def names(self) -> list[str]:
        return [node.outputs[0].name for node in self.nodes]


def formula_of(node: Node | None) -> str:
    """The name of a plain elementwise op, and else nothing."""
    return node.op.name if node and type(node.op) in (Elementwise, ByChannel, Scaling) else ""


def form_of(node: Node) -> Hashable:
    return node.op, tuple(tensor.spec for tensor in node.inputs), node.context.options


class Uses:
    """Who takes each tensor, and which nodes may be moved next to each other."""

    def __init__(self, graph: Graph) -> None:
        self.takers: dict[Tensor, list[Node]] = defaultdict(list)
        self._outputs = set(graph.outputs.values())
        needed = set(self._outputs)
        self.nodes: list[Node] = []  # those that a run needs
        for node in reversed(graph.nodes):
            if node.writes or node.op.has_effect or not needed.isdisjoint(node.outputs):
                self.nodes.append(node)
                needed.update(node.inputs)
                for tensor in node.inputs:
                    self.takers[tensor].append(node)
        self.nodes.reverse()
        writes = [write for node in graph.nodes for write in node.writes]
        self._written = {each for write in writes for each in (write.state, write.result)}
        self._owners = Owners(graph.nodes)
        # Nodes of one region lie in the same loop and stage, on one chip, with no write between.
        self.region: dict[Node, Hashable] = {}
        self._writes_so_far = 0
        self._mark(graph.root, graph.root)

    def _mark(self, block: Block, around: Block) -> None:
        for entry in block.body:
            if isinstance(entry, Block):
                self._mark(entry, around if isinstance(entry, Function) else entry)
            elif isinstance(entry, Node):
                self._writes_so_far += bool(entry.writes) or entry.op.has_effect
                self.region[entry] = around, self._writes_so_far, entry.outputs[0].place

    def is_within(self, tensor: Tensor, nodes: set[Node]) -> bool:
        """Whether only these nodes see it."""
        return tensor not in self._outputs and nodes.issuperset(self.takers[tensor])

    def only_taker(self, tensor: Tensor) -> Node | None:
        takers = self.takers[tensor]
        return takers[0] if len(takers) == 1 and tensor not in self._outputs else None

    def may_stand_for(self, tensor: Tensor, node: Node) -> bool:
        """Whether those that take a node's result may as well take this equal tensor, later."""
        owners = self._owners[tensor]
        if tensor.spec != node.outputs[0].spec or not self._written.isdisjoint(owners):
            return False
        if not node.is_in_loop:
            return True
        # What another stage made may be overwritten while this one's result is still wanted.
        makers = [each.producer for each in owners if each not in each.graph.constants]
        return all(each and self.region[each] == self.region[node] for each in makers)
