"""What passes share: building a new graph from an old one, which stays as it is."""

from __future__ import annotations

import dataclasses
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilesim.graph.blocks import Entry, Stage, Stream, Transfer
from tilesim.graph.context import Context
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.graph.verifier import verify

VERIFIES = os.environ.get("TILESIM_VERIFY") == "1"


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
    """A pass goes through `entries()`, and keeps, replaces or leaves out each.

    What it makes meanwhile lies in the same blocks as that entry did, and in that order.
    """

    def __init__(self, old: Graph) -> None:
        self.old, self.graph = old, Graph()
        self.graph.reserve(tensor.name for tensor in old.tensors)
        self.tensors: dict[Tensor, Tensor] = {}
        self._names = {tensor.name for tensor in old.tensors}
        self._shown: dict[str, Tensor] = {}

    def entries(self) -> Iterator[Tensor | Node]:
        """The inputs, the constants, the states and the nodes, as they were declared."""
        sources = deque(each for each in self.old.tensors if each.producer is None)
        for node in self.nodes_in(self.old.root.body):
            while sources and sources[0].order < node.outputs[0].order:
                yield sources.popleft()
            yield node
        yield from sources

    def nodes_in(self, entries: Iterable[Entry]) -> Iterator[Node]:
        """It opens a like block for each that it enters, and keeps the streams."""
        for entry in entries:
            if isinstance(entry, Node):
                yield entry
            elif isinstance(entry, Stream):
                self.graph.block.body.append(entry)
            else:
                with self.graph.inside(dataclasses.replace(entry)) as block:
                    yield from self.nodes_in(entry.body)
                if not block.body and not isinstance(block, Stage | Transfer):
                    self.graph.block.body.pop()

    def inputs_of(self, node: Node) -> list[Tensor]:
        return [self.tensors[tensor] for tensor in node.inputs]

    def keep(
        self,
        entry: Tensor | Node,
        context: Context | None = None,
        local: Mapping[Tensor, Tensor] = {},
    ) -> None:
        """A node takes the `local` copies of its inputs, where it has some."""
        if isinstance(entry, Node):
            inputs = [local[x] if x in local else self.tensors[x] for x in entry.inputs]
            node = self.graph.add_copy(entry, inputs, context or entry.context)
            self.tensors.update(zip(entry.outputs, node.outputs))
            return
        if entry in self.old.constants:
            made = self.graph.hold(entry.name, entry.spec, self.old.constants.held[entry])
        elif entry in self.old.states:
            made = self.graph.hold_state(entry.name, entry.spec, self.old.states[entry])
        else:
            made = self.graph.input(entry.name, *entry.spec)
        self.tensors[entry], made.place = made, entry.place

    def keep_sources(self) -> None:
        for tensor in self.old.tensors:
            if tensor.producer is None:
                self.keep(tensor)

    def show(self, output: str, local: Mapping[Tensor, Tensor]) -> None:
        """The output is the `local` copy of its tensor, if that has one."""
        if self.old.outputs[output] in local:
            self._shown[output] = local[self.old.outputs[output]]

    def name_of_copy(self, tensor: Tensor, chip: int) -> str:
        """The first has the tensor's own."""
        if tensor not in self.tensors:
            return tensor.name
        return self.graph.unused_name(f"{tensor.name} on chip {chip}")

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
        new.pinned_splits.update(old.pinned_splits)
        new.cuts_tied_heads = old.cuts_tied_heads
        new.literals |= old.literals
        new.per_micro_batch |= old.per_micro_batch
        new.state_dict.update(old.state_dict)
        new.training = new.training or old.training
        new.kept_float |= old.kept_float
        new.masters.update(old.masters)
        new.spread.inherit(old.spread)
        for state, value in old.updates.items():
            if self.tensors.get(state) in new.states:  # and not in a stack or Streaming Memory
                new.updates.setdefault(self.tensors[state], self.tensors[value])
        for tensor, layout in old.pinned.items():
            if tensor in self.tensors:
                new.pinned[self.tensors[tensor]] = layout
        for name, tensor in old.outputs.items():
            new.output(name, self._shown[name] if name in self._shown else self.tensors[tensor])
        if VERIFIES:
            verify(new)
        return Rewritten(new, self.tensors)


def copy_of(graph: Graph) -> Rewritten:
    """The pass that changes nothing."""
    rewriter = Rewriter(graph)
    for entry in rewriter.entries():
        rewriter.keep(entry)
    return rewriter.finish()
