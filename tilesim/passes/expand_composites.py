"""Replace each composite op by the ops that it is made of.

Afterwards the graph has no composite, each new node knows the op that the user wrote, and each op
whose code equal ones may share lies in a Function.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

from tilesim.base.errors import Error
from tilesim.graph.blocks import Function
from tilesim.graph.context import Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import linear
from tilesim.lowering.op import Composite, Op
from tilesim.passes.rewriter import Rewriter, Rewritten

DEEPEST = 32


def expand_composites(
    graph: Graph, partials: str = "float", chosen: Callable[[Op], bool] | None = None
) -> Rewritten:
    """`partials` is for the nodes that have no such option of their own."""

    def expands(entry: Tensor | Node) -> TypeGuard[Node]:
        if not isinstance(entry, Node) or not isinstance(entry.op, Composite):
            return False
        return chosen is None or chosen(entry.op)

    def needs_function(entry: Tensor | Node) -> TypeGuard[Node]:
        if not isinstance(entry, Node) or not entry.op.shares_code or entry.function is not None:
            return False
        return chosen is None or expands(entry)

    def add(entry: Tensor | Node, rewriter: Rewriter) -> None:
        if expands(entry):
            rewriter.replace(entry, _expanded(entry, partials, rewriter))
        else:
            rewriter.keep(entry)

    def expand_once(graph: Graph) -> Rewritten:
        rewriter = Rewriter(graph)
        for entry in rewriter.entries():
            if needs_function(entry):
                with rewriter.graph.inside(function_of(entry)):
                    add(entry, rewriter)
            else:
                add(entry, rewriter)
        return rewriter.finish()

    result = Rewritten.unchanged(graph)
    for _ in range(DEEPEST):
        left = [node for node in result.graph.nodes if expands(node) or needs_function(node)]
        if not left:
            return result
        result = result.then(expand_once)
    raise Error(f"{left[0].label} is still expanding into composite ops after {DEEPEST} rounds")


def function_of(node: Node) -> Function:
    return Function(Written(node.op.name, node.outputs[0].name))


def _expanded(node: Node, partials: str, rewriter: Rewriter) -> list[Tensor]:
    op = node.op
    assert isinstance(op, Composite)
    own = node.context.options.partials
    context = node.context.with_options(folds=False, partials=own or partials)
    context = replace(context, prefix=f"{node.outputs[0].name}/", part_of=node.written)
    first_new = len(rewriter.graph.tensors)
    try:
        with rewriter.graph.within(context):
            results = op.expanded(rewriter.inputs_of(node))
    except Error as cause:
        raise Error(f"{node.label}: {cause}") from None
    found = [tuple(each.spec) if isinstance(each, Tensor) else each for each in results]
    promised = [tuple(output.spec) for output in node.outputs]
    if found != promised:
        raise Error(f"{node.label}: `expand` gave {found}, but `infer` promised {promised}")
    if rewriter.graph.block.function is not None:
        _pin_numbers(rewriter.graph, rewriter.graph.tensors[first_new:])
    return results


def _pin_numbers(graph: Graph, made: list[Tensor]) -> None:
    """An op's own numbers, such as an epsilon, lie alike at each use, so uses can share code."""
    for tensor in made:
        if tensor in graph.constants and tensor.size == 1:
            graph.pinned[tensor] = linear(tensor.shape, 1)
