"""Leave out elementwise ops that are sure to give back one of their operands, whatever the inputs.

Such are a `where` whose condition never holds, a `relu` of what cannot be negative, and a sum with
zero. What only they needed is then not run either.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.passes.changes import Change, Uses, form_of, formula_of
from tilesim.passes.ranges import Range, Ranges
from tilesim.passes.rewriter import Rewriter, Rewritten


def find(graph: Graph) -> list[Change]:
    uses, ranges, changes = Uses(graph), Ranges(), []
    for node in uses.nodes:
        if formula_of(node) and node.outputs[0].size:
            operands = (node.inputs[index] for index in _given_back(node, ranges))
            if operand := [each for each in operands if uses.may_stand_for(each, node)]:
                changes.append(Change((node,), form_of(node), operand[0]))
    return changes


def _given_back(node: Node, ranges: Ranges) -> Iterator[int]:
    def of(index: int) -> Range:
        return ranges[node.inputs[index]]

    def is_below(low: int, high: int) -> bool:
        return bool(of(low).high <= of(high).low)

    match formula_of(node):
        case "where" if of(0).is_only(1) or of(0).is_only(0):
            yield 1 if of(0).is_only(1) else 2
        case "relu" | "abs" if of(0).low >= 0:
            yield 0
        case "maximum":
            yield from (x for x in (0, 1) if is_below(1 - x, x) and not of(1 - x).has_nan)
        case "minimum":
            yield from (x for x in (0, 1) if is_below(x, 1 - x) and not of(1 - x).has_nan)
        case "clip" if is_below(1, 0) and is_below(0, 2) and not (of(1).has_nan or of(2).has_nan):
            yield 0
        case "add" | "multiply" as formula:
            yield from (x for x in (0, 1) if of(1 - x).is_only(formula == "multiply"))
        case "subtract" | "divide" as formula if of(1).is_only(formula == "divide"):
            yield 0


def apply(graph: Graph, changes: Sequence[Change]) -> Rewritten:
    rewriter = Rewriter(graph)
    operands = {change.nodes[0]: change.detail for change in changes}
    for entry in rewriter.entries():
        if isinstance(entry, Node) and entry in operands:
            rewriter.tensors[entry.outputs[0]] = rewriter.tensors[operands[entry]]
        else:
            rewriter.keep(entry)
    return rewriter.finish()
