"""The ops that end a run or a micro-batch."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor, Write
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, ViewOp
from tilesim.program.variables import Value


@dataclass(frozen=True)
class Update(Op):
    """It takes the states and then their new values, and overwrites all states at once."""

    def infer(self, *inputs: Tensor) -> list[Spec]:
        return [each.spec for each in inputs[: len(inputs) // 2]]

    def writes(self, node: Node) -> list[Write]:
        return list(map(Write, node.inputs, node.inputs[len(node.outputs) :], node.outputs))

    def lower(self, b: Builder, *inputs: Value) -> list[Value]:
        states, values = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        overwritten = {state.slots[0] for state in states}
        # A new value may be a view of a state, as in a swap, and must be saved first.
        saved = [
            value if overwritten.isdisjoint(value.slots) else b.copy(value, state.layout, "next")
            for state, value in zip(states, values)
        ]
        for state, value in zip(states, saved):
            b.end_exchange()  # a step for each, so that one that is not needed can be left out
            b.overwrite(state, value)
        return list(states)


@dataclass(frozen=True)
class Averaged(ViewOp):
    """Its input's mean over a run's micro-batches. What takes it runs once, after them all."""

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def forward(self, layout: Layout) -> Layout:
        return layout


def after_means(graph: Graph) -> set[Tensor]:
    """The tensors that a run makes once, from its mean gradients."""
    found: set[Tensor] = set()
    for node in graph.nodes:
        if isinstance(node.op, Averaged) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found
