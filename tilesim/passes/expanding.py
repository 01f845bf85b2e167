"""Replace each composite op by the ops that it is made of.

Afterwards the graph has no composite, and each new node knows the op that the user wrote.
"""

from __future__ import annotations

from dataclasses import replace

from tilesim.errors import Error
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Composite
from tilesim.passes.rewriting import Rewriter, Rewritten

DEEPEST = 32


def expand_composites(graph: Graph) -> Rewritten:
    result = Rewritten.unchanged(graph)
    for _ in range(DEEPEST):
        left = [node for node in result.graph.nodes if isinstance(node.op, Composite)]
        if not left:
            return result
        result = result.then(_expand_once)
    raise Error(f"{left[0].label} is still expanding into composite ops after {DEEPEST} rounds")


def _expand_once(graph: Graph) -> Rewritten:
    rewriter = Rewriter(graph)
    for entry in graph.in_order():
        if isinstance(entry, Node) and isinstance(entry.op, Composite):
            rewriter.replace(entry, _expanded(entry, entry.op, rewriter))
        else:
            rewriter.keep(entry)
    return rewriter.finish()


def _expanded(node: Node, op: Composite, rewriter: Rewriter) -> list[Tensor]:
    context = replace(
        node.context, prefix=f"{node.outputs[0].name}/", part_of=node.written, folds=False
    )
    try:
        with rewriter.graph.within(context):
            results = op.expanded(rewriter.inputs_of(node))
    except Error as cause:
        raise Error(f"{node.label}: {cause}") from None
    found = [tuple(each.spec) if isinstance(each, Tensor) else each for each in results]
    promised = [tuple(output.spec) for output in node.outputs]
    if found != promised:
        raise Error(f"{node.label}: `expand` gave {found}, but `infer` promised {promised}")
    return results
