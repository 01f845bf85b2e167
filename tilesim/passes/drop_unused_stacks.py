"""Stop a loop from collecting what nothing reads.

All of a loop's results leave through one node, which would keep each of them needed. Afterwards
that node has only the stacks that an output or a state needs.
"""

from __future__ import annotations

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.loops.entries import EndIteration
from tilesim.passes.rewriter import Rewriter, Rewritten


def drop_unused_stacks(graph: Graph) -> Rewritten:
    dropped = _dropped(graph)
    if not dropped:
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)
    for entry in rewriter.entries():
        if isinstance(entry, Tensor) or dropped.isdisjoint((*entry.inputs, *entry.outputs)):
            rewriter.keep(entry)
        elif outputs := [each for each in entry.outputs if each not in dropped]:
            inputs = [rewriter.tensors[each] for each in entry.inputs if each not in dropped]
            specs, names = zip(*((each.spec, each.name) for each in outputs))
            with rewriter.graph.within(entry.context):
                node = rewriter.graph.add_node(entry.op, inputs, specs, names)
            rewriter.tensors.update(zip(outputs, node.outputs))
    return rewriter.finish()


def _dropped(graph: Graph) -> set[Tensor]:
    """The unused stacks, inside their loops and outside, and all that is made from them."""
    needed, dropped = {*graph.outputs.values(), *graph.updates.values()}, set[Tensor]()
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            unused = [pair for pair in _stacks(node) if pair[1] not in needed]
            dropped.update(*unused)
            needed.update(each for each in node.inputs if each not in dropped)
    for node in graph.nodes if dropped else ():
        if needed.isdisjoint(node.outputs) and not dropped.isdisjoint(node.inputs):
            dropped.update(node.outputs)
    return dropped


def _stacks(node: Node) -> list[tuple[Tensor, Tensor]]:
    if not isinstance(node.op, EndIteration):
        return []
    return list(zip(node.inputs[2 * node.op.carried :], node.outputs[node.op.carried :]))
