"""The part of a graph that its outputs need, frozen at compile time."""

from __future__ import annotations

import copy
import itertools

from tilesim.graph.blocks import Entry, MicroBatches, nodes_of, with_streams
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.owners import Owners, is_alias
from tilesim.lowering.planner import Planner


class Schedule:
    """`body` and `nodes` are in the order of running: the graph's, unless a search changes it."""

    def __init__(self, graph: Graph, planner: Planner) -> None:
        self.graph = graph
        self.inputs, self.outputs = dict(graph.inputs), dict(graph.outputs)
        self.read = set(self.outputs.values())  # tensors whose values count, not only their layouts
        self.read.update(graph.states)
        for node in graph.nodes:
            if node.writes or node.op.has_effect:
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
        self._entry_of = {node: entry for entry in graph.root.body for node in nodes_of(entry)}
        self.tensors = [tensor for tensor in graph.tensors if tensor in needed]
        self.consumers: dict[Tensor, list[tuple[Node, int]]] = {t: [] for t in self.tensors}
        for node in self.nodes:
            for index, tensor in enumerate(node.inputs):
                self.consumers[tensor].append((node, index))
        self.free = [t for t in self.tensors if t.producer is None or t.producer.op.free_outputs]

    def is_resident(self, tensor: Tensor) -> bool:
        """Whether it stays on the tiles between runs."""
        return tensor in self.graph.constants or tensor in self.graph.states

    @property
    def body(self) -> list[Entry]:
        """With the streams, unless a loop of micro-batches has them."""
        entries = list(dict.fromkeys(map(self._entry_of.__getitem__, self.nodes)))
        for position, entry in enumerate(self.graph.root.body):
            if isinstance(entry, MicroBatches):
                if entry not in entries:  # it only streams
                    entries.insert(position, entry)
                return entries
        return with_streams(entries, self.inputs, self.outputs)

    def first_uses(self, inplace: bool) -> dict[Tensor, Node]:
        """For each input, the first node of the first loop, Call or op that needs its values."""

        def only_shows(node: Node) -> bool:
            return inplace and is_alias(node) and len(self.consumers[node.outputs[0]]) == 1

        owners, first = Owners(self.nodes, only_shows), dict[Tensor, Node]()
        for unit in self.units():
            for node in itertools.filterfalse(only_shows, unit):
                first.update({x: unit[0] for x in owners.of_all(node.inputs) if x not in first})
        return {each: first[each] for each in self.inputs.values() if each in first}

    def units(self) -> list[list[Node]]:
        """The runs of nodes that must stay together: a block, or one node."""
        return [list(run) for _, run in itertools.groupby(self.nodes, self._entry_of.get)]

    def reordered(self, nodes: list[Node]) -> Schedule:
        other = copy.copy(self)
        other.nodes = nodes
        return other
