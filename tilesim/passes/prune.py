"""Leave out the nodes and the constants that no output needs. Inputs stay."""

from __future__ import annotations

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.passes.rewriter import Rewriter, Rewritten


def prune(graph: Graph) -> Rewritten:
    needed: set[Tensor | Node] = {*graph.inputs.values(), *graph.outputs.values()}
    needed.update(graph.states, graph.updates.values())
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.add(node)
            needed.update(node.inputs)
    rewriter = Rewriter(graph)
    for entry in rewriter.entries():
        if entry in needed:
            rewriter.keep(entry)
    return rewriter.finish()
