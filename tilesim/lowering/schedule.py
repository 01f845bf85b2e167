"""The part of a graph that its outputs need, frozen at compile time."""

from __future__ import annotations

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.planner import Planner


class Schedule:
    """`nodes` is the order in which ops run. It is the graph's own, so a pass can change it."""

    def __init__(self, graph: Graph, planner: Planner) -> None:
        self.graph = graph
        self.inputs, self.outputs = dict(graph.inputs), dict(graph.outputs)
        self.read = set(self.outputs.values())  # tensors whose values count, not only their layouts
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
