"""The part of a graph that its outputs need, frozen at compile time."""

from __future__ import annotations

from tilesim.errors import Error, unknown
from tilesim.graph.graph import Graph, Node, Tensor
from tilesim.lowering.planner import Planner


class Schedule:
    def __init__(self, graph: Graph, planner: Planner) -> None:
        if not graph.outputs:
            raise Error("the graph has no outputs; name one with g.output(name, tensor)")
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
        self._named = {**self.outputs, **{tensor.name: tensor for tensor in graph.tensors}}

    def find(self, tensor: Tensor | str) -> Tensor:
        """A tensor of the schedule, given as itself, by its name, or by an output's name."""
        if isinstance(tensor, str):
            if tensor not in self._named:
                raise unknown("tensor", tensor, self._named)
            tensor = self._named[tensor]
        self.graph.require_own(tensor, "the plan")
        if tensor not in self.consumers:
            raise Error(f"tensor {tensor.name!r} is not in the plan, because no output needs it")
        return tensor
