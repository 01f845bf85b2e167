"""Follow each pinned tensor whose layout is not free with a remap, which its consumers take.

Afterwards only free tensors are pinned.
"""

from __future__ import annotations

from dataclasses import replace

from tilesim.base.errors import Error
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.lowering.op import ViewOp
from tilesim.ops.views.pin import Pin
from tilesim.passes.rewriter import Rewriter, Rewritten


def remap_pinned(graph: Graph, tiles: int) -> Rewritten:
    bound = {x for x in graph.pinned if x.producer and not x.producer.op.free_outputs}
    if not bound:
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)
    new = rewriter.graph
    for entry in rewriter.entries():
        rewriter.keep(entry)
        for tensor in filter(bound.__contains__, entry.outputs if isinstance(entry, Node) else ()):
            node = tensor.producer
            assert node is not None
            try:
                layout = graph.pinned[tensor].on(tiles)
            except Error as cause:
                raise Error(f"the pinned layout of {tensor.name!r}: {cause}") from None
            # A view may show what an update or a loop overwrites, and only views are known to.
            is_shown = isinstance(node.op, ViewOp) and (graph.states or node.has_side_effects)
            with new.within(replace(node.context, part_of=None)):
                pinned = Pin(layout, may_alias=not is_shown)(rewriter.tensors[tensor])
            rewriter.tensors[tensor] = new.rename(pinned, new.unused_name(f"{tensor.name} pinned"))
    result = rewriter.finish()
    for tensor in bound:
        del new.pinned[result.tensors[tensor]]
    return result
