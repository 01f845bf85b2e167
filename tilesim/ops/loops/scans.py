"""Scan: a loop over the first axis of sequences, with values carried from step to step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.graph.blocks import Loop
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.loops.entries import Carry, EndIteration, PutEntry, Stack, TakeEntry
from tilesim.ops.operands import as_tensor, tensor

Tensors = Sequence[Tensor]
MOST_ITERATIONS = 2**31 - 1


@dataclass(frozen=True)
class Scan(Composite):
    """It takes what is carried, then the sequences, then what all steps share.

    `body` takes the same, but one entry of each sequence. It gives the next carried values, and
    then an entry of each of the op's other outputs.
    """

    body: Graph
    length: int
    carried: int
    sequences: int

    def infer(self, *inputs: Tensor) -> list[Spec]:
        results = list(self.body.outputs.values())
        if len(results) < max(self.carried, 1):
            raise Error(
                f"scan: the step gave {len(results)} tensors; it must give at least one,"
                f" and first the next value of each of the {self.carried} that are carried"
            )
        for initial, result in zip(inputs[: self.carried], results):
            if result.spec != initial.spec:
                raise Error(
                    f"scan: {initial.name!r} is {initial.dtype} of shape {initial.shape}, but its"
                    f" next value is {result.dtype} of shape {result.shape}; they must be alike"
                )
        stacked = [Spec((self.length, *each.shape), each.dtype) for each in results[self.carried :]]
        return [each.spec for each in inputs[: self.carried]] + stacked

    def in_half(self) -> None:
        """Its body has its own dtypes, so it is expanded first."""

    def expand(self, *inputs: Tensor) -> Tensors:
        graph, shared_from = inputs[0].graph, self.carried + self.sequences
        if not self.length:
            stacked = self.infer(*inputs)[self.carried :]
            empty = [as_tensor(graph, "scan", np.zeros(*spec)) for spec in stacked]
            return [*inputs[: self.carried], *empty]
        position = Carry()(as_tensor(graph, "scan", np.int32(0)))
        carried = [Carry()(each) for each in inputs[: self.carried]]
        stacks = [Stack()(each) for each in inputs[self.carried : shared_from]]
        with graph.inside(Loop(self.length)):
            entries = [TakeEntry()(stack, position) for stack in stacks]
            results = self._inline([*carried, *entries, *inputs[shared_from:]], graph)
            filled = [PutEntry(self.length)(each, position) for each in results[self.carried :]]
            following = [position + 1, *results[: self.carried]]
            ends = EndIteration(len(following)).apply(position, *carried, *following, *filled)
        return ends[1:]

    def _inline(self, arguments: Tensors, graph: Graph) -> list[Tensor]:
        """Add the body's nodes to `graph`, and give its outputs there."""
        body, outer = self.body, graph.context
        # Inside a loop that the user wrote, each op speaks for itself.
        part_of = None if outer.part_of and outer.part_of.op == self.name else outer.part_of
        made = dict(zip(body.inputs.values(), arguments, strict=True))
        for entry in body.in_order():
            if isinstance(entry, Node):
                context = replace(entry.context.inside(outer), part_of=part_of)
                names = [graph.fresh_name(output.name) for output in entry.outputs]
                node = graph.add_copy(entry, [made[x] for x in entry.inputs], context, names)
                made.update(zip(entry.outputs, node.outputs))
            elif entry in body.constants:
                values = body.constants.held[entry]
                made[entry] = graph.hold(graph.fresh_name(entry.name), entry.spec, values)
        for pinned, layout in body.pinned.items():
            graph.pinned[made[pinned]] = layout
        return [made[output] for output in body.outputs.values()]


def scan(
    step: Callable[..., Tensor | Tensors],
    carried: Tensors = (),
    sequences: Tensors = (),
    shared: Tensors = (),
    length: int | None = None,
) -> list[Tensor]:
    """Call `step(*carried, *entries, *shared)` for each entry of the sequences' first axis.

    The step gives the next value of all that is carried, and then any tensors to collect. The
    result is the last carried values, and then those tensors, each stacked along a new first axis.
    """
    for role, given in (("carried", carried), ("sequences", sequences), ("shared", shared)):
        if not isinstance(given, list | tuple):
            raise Error(f"scan: {role} must be a list of tensors, found {type(given).__name__}")
    inputs = [tensor("scan", each) for each in (*carried, *sequences, *shared)]
    graph_of("scan", *inputs)
    length = _length(sequences, length)
    body = Graph()
    arguments = [
        *(body.input(f"carried{i}", *each.spec) for i, each in enumerate(carried)),
        *(body.input(f"entry{i}", each.shape[1:], each.dtype) for i, each in enumerate(sequences)),
        *(body.input(f"shared{i}", *each.spec) for i, each in enumerate(shared)),
    ]
    results = step(*arguments)
    for number, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        if isinstance(result, Tensor) and result.graph is not body:
            raise Error(f"scan: the step gave {result.name!r} from outside; pass it in as shared")
        body.output(f"result{number}", tensor("scan", result))
    if len(body.inputs) > len(arguments):
        raise Error("scan: the step made an input of its own; pass it in as shared")
    if body.states:
        raise Error(
            f"scan: the step made the state {next(iter(body.states)).name!r}; make it outside, and"
            " carry or share it. A dropout takes such a count as its `step`"
        )
    return list(Scan(body, length, len(carried), len(sequences)).apply(*inputs))


def _length(sequences: Tensors, length: int | None) -> int:
    if length is None and not sequences:
        raise Error("scan: with no sequences, give a length")
    for each in sequences:
        if length is None and each.ndim:
            length = each.shape[0]
        if each.shape[:1] != (length,):
            raise Error(
                f"scan: sequence {each.name!r} has shape {each.shape};"
                " all must have a first axis, of the loop's length"
            )
    return limits.integer(length, "scan: the length", 0, MOST_ITERATIONS)
