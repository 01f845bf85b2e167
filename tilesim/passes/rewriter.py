"""What passes share: building a new graph from an old one, which stays as it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tilesim.graph.context import Context
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor


class Rewritten(NamedTuple):
    """A pass's graph, and the tensor that stands in it for each old one that is left."""

    graph: Graph
    tensors: Mapping[Tensor, Tensor]

    @classmethod
    def unchanged(cls, graph: Graph) -> Rewritten:
        return cls(graph, {tensor: tensor for tensor in graph.tensors})

    def then(self, rewrite: Callable[[Graph], Rewritten]) -> Rewritten:
        graph, later = rewrite(self.graph)
        if graph is self.graph:
            return self
        return Rewritten(
            graph, {old: later[now] for old, now in self.tensors.items() if now in later}
        )


class Rewriter:
    """A pass goes through `old.in_order()`, and keeps, replaces or leaves out each entry.

    The order in which it makes nodes is the new schedule.
    """

    def __init__(self, old: Graph) -> None:
        self.old, self.graph = old, Graph()
        self.graph.reserve(tensor.name for tensor in old.tensors)
        self.tensors: dict[Tensor, Tensor] = {}
        self._names = {tensor.name for tensor in old.tensors}

    def inputs_of(self, node: Node) -> list[Tensor]:
        return [self.tensors[tensor] for tensor in node.inputs]

    def keep(self, entry: Tensor | Node, context: Context | None = None) -> None:
        if isinstance(entry, Node):
            specs = [output.spec for output in entry.outputs]
            names = [output.name for output in entry.outputs]
            with self.graph.within(context or entry.context):
                node = self.graph.add_node(entry.op, self.inputs_of(entry), specs, names)
            self.tensors.update(zip(entry.outputs, node.outputs))
        elif entry in self.old.constants:
            values = self.old.constants.held[entry]
            self.tensors[entry] = self.graph.hold(entry.name, entry.spec, values)
        elif entry in self.old.states:
            values = self.old.states[entry]
            self.tensors[entry] = self.graph.hold_state(entry.name, entry.spec, values)
        else:
            self.tensors[entry] = self.graph.input(entry.name, *entry.spec)

    def replace(self, node: Node, results: Sequence[Tensor]) -> None:
        """`results` stand for the node's outputs. Those that the pass made get their names."""
        for output, result in zip(node.outputs, results, strict=True):
            self.tensors[output] = result
            if result.producer is not None and result.name not in self._names:
                self.graph.rename(result, output.name)

    def finish(self) -> Rewritten:
        old, new = self.old, self.graph
        new.bounds.update(old.bounds)
        new.input_notes.update(old.input_notes)
        new.literals |= old.literals
        new.state_dict.update(old.state_dict)
        new.training = new.training or old.training
        new.kept_float |= old.kept_float
        new.masters.update(old.masters)
        for state, value in old.updates.items():
            new.updates.setdefault(self.tensors[state], self.tensors[value])
        for tensor, layout in old.pinned.items():
            if tensor in self.tensors:
                new.pinned[self.tensors[tensor]] = layout
        for name, tensor in old.outputs.items():
            new.output(name, self.tensors[tensor])
        return Rewritten(new, self.tensors)


def copy_of(graph: Graph) -> Rewritten:
    """The pass that changes nothing."""
    rewriter = Rewriter(graph)
    for entry in graph.in_order():
        rewriter.keep(entry)
    return rewriter.finish()
