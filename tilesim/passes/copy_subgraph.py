"""Copy from one graph into another just what some tensors need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor


def copied(wanted: Sequence[Tensor], given: Mapping[Tensor, Tensor], into: Graph) -> list[Tensor]:
    """`given` has the tensors of `into` that stand for the inputs, and for any others."""
    if not wanted:
        return []
    source, made = wanted[0].graph, dict(given)
    needed: set[Tensor | Node] = {x for x in wanted if x not in given}
    for node in reversed(source.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.add(node)
            needed.update(x for x in node.inputs if x not in given)
    for entry in source.in_order():
        if entry not in needed:
            continue
        if isinstance(entry, Node):
            names = [into.fresh_name(output.name) for output in entry.outputs]
            context = entry.context.inside(into.context)
            node = into.add_copy(entry, [made[x] for x in entry.inputs], context, names)
            made.update(zip(entry.outputs, node.outputs))
        else:
            values = source.constants.held[entry]
            made[entry] = into.hold(into.fresh_name(entry.name), entry.spec, values)
            into.literals.add(made[entry].name)
            if entry in source.pinned:
                into.pinned[made[entry]] = source.pinned[entry]
    return [made[x] for x in wanted]
