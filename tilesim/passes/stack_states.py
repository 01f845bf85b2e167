"""Give each micro-batch its own entry of the states that are `per_micro_batch`.

Afterwards each is a stack. A micro-batch copies its entry out, and puts the new value back.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tilesim.base.constants import Deferred, Values
from tilesim.base.dtypes import INT32
from tilesim.base.limits import Shape
from tilesim.base.members import ByMember
from tilesim.graph.blocks import nodes_of
from tilesim.graph.context import Context, Placing, Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.elementwise.comparisons import where
from tilesim.ops.loops.entries import TakeEntry, WithEntry
from tilesim.passes.rewriter import Rewriter, Rewritten


def stack_states(graph: Graph, count: int | None) -> Rewritten:
    own = [state for state in graph.states if state.name in graph.per_micro_batch]
    if count is None or not own:
        return Rewritten.unchanged(graph)
    return _Stacker(graph, own, count).rewritten()


class _Stacker:
    def __init__(self, graph: Graph, states: list[Tensor], count: int) -> None:
        self._old, self._count, self._rewriter = graph, count, Rewriter(graph)
        self._graph = self._rewriter.graph
        self._stacks: dict[Tensor, Tensor] = {}
        self._taken: dict[Tensor, tuple[Context, Tensor]] = {}  # where, and at which position
        self._counters: dict[tuple[int | None, bool], Tensor] = {}
        for tensor in (x for x in graph.tensors if x.producer is None):
            if tensor in states:
                spec = Spec((count, *tensor.shape), tensor.dtype)
                values = _repeated(graph.states[tensor], spec.shape)
                self._stacks[tensor] = self._graph.hold_state(tensor.name, spec, values)
            else:
                self._rewriter.keep(tensor)

    def rewritten(self) -> Rewritten:
        old, rewriter = self._old, self._rewriter
        states_of: dict[Tensor, list[Tensor]] = defaultdict(list)
        for state in filter(old.updates.__contains__, self._stacks):
            states_of[old.updates[state]].append(state)
        for entry in old.root.body:
            for node in nodes_of(entry):
                for tensor in node.inputs:
                    self._take(tensor, node.context)
            for node in rewriter.nodes_in([entry]):
                rewriter.keep(node)
            for node in nodes_of(entry):
                for state in (x for value in node.outputs for x in states_of.get(value, ())):
                    self._put(state, node.context)
        for state in self._stacks:
            self._take(state, Context())
        for state in filter(old.updates.__contains__, self._stacks):
            self._put(state, Context())
        result = rewriter.finish()
        for state, stack in self._stacks.items():
            rewriter.tensors[state] = stack
            self._graph.spread.stacks.add(state.name)
            if state.name in old.spread.sources:
                share, whole = old.spread.sources[state.name]
                self._graph.spread.sources[state.name] = share.behind(1), (self._count, *whole)
        return result

    def _take(self, state: Tensor, near: Context) -> None:
        if state not in self._stacks or state in self._taken:
            return
        written = Written("own_entry", state.name)
        context = Context(f"{state.name}/", near.scope, written, placing=near.placing)
        position = self._counter(near.placing)
        self._taken[state] = context, position
        with self._graph.within(context):
            self._rewriter.tensors[state] = TakeEntry()(self._stacks[state], position)

    def _put(self, state: Tensor, near: Context) -> None:
        self._take(state, near)
        (context, position), stack = self._taken[state], self._stacks[state]
        if stack not in self._graph.updates:
            with self._graph.within(context):
                value = self._rewriter.tensors[self._old.updates[state]]
                self._graph.update(stack, WithEntry()(stack, value, position))

    def _counter(self, placing: Placing) -> Tensor:
        """The number of the micro-batch. The stages of a pipeline are at different ones."""
        graph, key = self._graph, (placing.chip, placing.backward)
        if key not in self._counters:
            with graph.within(Context("micro-batch/", "update", placing=placing)):
                name = graph.fresh_name("number")
                counter = graph.hold_state(name, Spec((), INT32), np.zeros((), INT32))
                graph.update(counter, where(counter < self._count - 1, counter + 1, 0))
            graph.spread.counters.add(name)
            self._counters[key] = counter
        return self._counters[key]


def _repeated(values: Values, shape: Shape) -> Values:
    if isinstance(values, ByMember):
        make = values.make
        return replace(values, make=lambda *x, **member: np.broadcast_to(make(*x, **member), shape))
    return Deferred(lambda array: np.broadcast_to(array, shape), (values,))
