"""In a step of training, make the moving of an op's results a part of that op's function.

PopART too outlines a sequence of ops that recurs, so equal layers share the code of that exchange.
Its adds are in place, so a branch goes to where the tensor lies that it is added to.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from tilesim.graph.blocks import Function
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.ops.align import Align
from tilesim.passes.expand_composites import function_of
from tilesim.passes.rewriter import Rewriter, Rewritten


def join_alignments(graph: Graph) -> Rewritten:
    if not any(isinstance(node.op, Align) for node in graph.nodes):
        return Rewritten.unchanged(graph)
    rewriter, latest, function = Rewriter(graph), None, None
    for entry in rewriter.entries():
        if not isinstance(entry, Node):
            rewriter.keep(entry)
            continue
        joins = latest is not None and entry.block is latest.block
        if joins and isinstance(entry.op, Align) and entry.inputs[0].producer is latest:
            with _within(rewriter, function):
                rewriter.keep(entry)
            continue
        if joins and latest and _adds_a_branch(entry, latest):
            _align_and_add(entry, latest, rewriter, function)
            function = None
        else:
            function = function_of(entry) if entry.op.shares_code and not entry.function else None
            with _within(rewriter, function):
                rewriter.keep(entry)
        latest = entry
    return rewriter.finish()


def _within(rewriter: Rewriter, function: Function | None) -> AbstractContextManager[object]:
    return nullcontext() if function is None else rewriter.graph.inside(function)


def _adds_a_branch(node: Node, latest: Node) -> bool:
    if node.op.name != "add" or not latest.op.aligns_gradients:
        return False
    branches = [each for each in node.inputs if each.producer is latest]
    are_results = all(each.producer and each.spec == node.outputs[0].spec for each in node.inputs)
    return len(branches) == 1 and are_results


def _align_and_add(node: Node, latest: Node, rewriter: Rewriter, function: Function | None) -> None:
    graph, prefix = rewriter.graph, f"{node.outputs[0].name}/"
    trunk, branch = rewriter.inputs_of(node)
    if node.inputs[0].producer is latest:
        trunk, branch = branch, trunk
    with graph.within(replace(node.context, prefix=prefix)), _within(rewriter, function):
        branch = Align()(branch, trunk)
    with graph.within(node.context):
        rewriter.replace(node, [node.op(trunk, branch)])
