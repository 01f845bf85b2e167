"""The part of a graph that its outputs need, frozen at compile time."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Hashable

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import ViewOp
from tilesim.lowering.planner import Planner


class Schedule:
    """`nodes` is the order in which ops run. It is the graph's own, unless a search changes it."""

    def __init__(self, graph: Graph, planner: Planner) -> None:
        self.graph = graph
        self.inputs, self.outputs = dict(graph.inputs), dict(graph.outputs)
        self.read = set(self.outputs.values())  # tensors whose values count, not only their layouts
        self.read.update(graph.states)
        for node in graph.nodes:
            if node.op.writes_inputs:
                self.read.update(node.outputs)
        self.executed: set[Node] = set()
        needed = self.read | set(self.inputs.values())
        self.nodes: list[Node] = []
        for node in reversed(graph.nodes):
            if needed.isdisjoint(node.outputs):
                continue
            self.nodes.append(node)
            needed.update(node.inputs, node.outputs)
            if not self.read.isdisjoint(node.outputs):
                self.executed.add(node)
                self.read.update(
                    x for x, role in zip(node.inputs, planner.roles(node)) if role.reads
                )
        self.nodes.reverse()
        self.tensors = [tensor for tensor in graph.tensors if tensor in needed]
        self.consumers: dict[Tensor, list[tuple[Node, int]]] = {t: [] for t in self.tensors}
        for node in self.nodes:
            for index, tensor in enumerate(node.inputs):
                self.consumers[tensor].append((node, index))
        self.free = [t for t in self.tensors if t.producer is None or t.producer.op.free_outputs]

    def is_resident(self, tensor: Tensor) -> bool:
        """Whether it stays on the tiles between runs."""
        return tensor in self.graph.constants or tensor in self.graph.states

    def first_uses(self, inplace: bool) -> dict[Tensor, Node]:
        """For each input, the first node of the first loop, Call or op that needs its values."""
        shown = {tensor: {tensor} for tensor in self.inputs.values()}
        first: dict[Tensor, Node] = {}
        for unit in self.units():
            for node in unit:
                inputs = {each for tensor in node.inputs for each in shown.get(tensor, ())}
                if inplace and is_alias(node) and len(self.consumers[node.outputs[0]]) == 1:
                    shown[node.outputs[0]] = inputs
                else:
                    first.update({each: unit[0] for each in inputs if each not in first})
        return first

    def units(self) -> list[list[Node]]:
        """The runs of nodes that must stay together: a loop, the parts of one op, or one node."""

        def whole(node: Node) -> Hashable:
            return node.context.loops[0] if node.context.loops else node.function or node

        return [list(run) for _, run in itertools.groupby(self.nodes, whole)]

    def reordered(self, nodes: list[Node]) -> Schedule:
        other = copy.copy(self)
        other.nodes = nodes
        return other


def is_alias(node: Node) -> bool:
    """In place, such a node has no steps and no memory."""
    return isinstance(node.op, ViewOp) and node.op.only_aliases
