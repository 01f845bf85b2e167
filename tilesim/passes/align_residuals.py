"""In a step of training, make the moving of an op's results a part of that op's function.

PopART too outlines a sequence of ops that recurs, so equal layers share the code of that exchange.
Its adds are in place, so a branch goes to where the tensor lies that it is added to.
"""

from __future__ import annotations

from dataclasses import replace

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.ops.align import Align
from tilesim.passes.rewriter import Rewriter, Rewritten


def join_alignments(graph: Graph) -> Rewritten:
    if not any(isinstance(node.op, Align) for node in graph.nodes):
        return Rewritten.unchanged(graph)
    rewriter, latest = Rewriter(graph), None
    for entry in graph.in_order():
        if not isinstance(entry, Node):
            rewriter.keep(entry)
        elif latest and isinstance(entry.op, Align) and entry.inputs[0].producer is latest:
            rewriter.keep(entry, replace(entry.context, function=latest.function))
        else:
            if latest and _adds_a_branch(entry, latest):
                _align_and_add(entry, latest, rewriter)
            else:
                rewriter.keep(entry)
            latest = entry
    return rewriter.finish()


def _adds_a_branch(node: Node, latest: Node) -> bool:
    if node.op.name != "add" or not latest.op.aligns_gradients:
        return False
    branches = [each for each in node.inputs if each.producer is latest]
    are_results = all(each.producer and each.spec == node.outputs[0].spec for each in node.inputs)
    return len(branches) == 1 and are_results and node.context.loops == latest.context.loops


def _align_and_add(node: Node, latest: Node, rewriter: Rewriter) -> None:
    graph, prefix = rewriter.graph, f"{node.outputs[0].name}/"
    trunk, branch = rewriter.inputs_of(node)
    if node.inputs[0].producer is latest:
        trunk, branch = branch, trunk
    with graph.within(replace(node.context, prefix=prefix, function=latest.function)):
        branch = Align()(branch, trunk)
    with graph.within(node.context):
        rewriter.replace(node, [node.op(trunk, branch)])
