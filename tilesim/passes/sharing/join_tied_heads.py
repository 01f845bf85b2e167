"""Make one matmul of a tied head that a model does in parts.

The parts' edges would keep its table whole on each member. Each member's share is cut again later.
"""

from __future__ import annotations

from dataclasses import replace

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.indexing.tables import Gather
from tilesim.ops.views.axes import Transpose, transpose
from tilesim.ops.views.slices import Concat, Slice
from tilesim.ops.windows.matrices import Matmul
from tilesim.passes.rewriter import Rewriter, Rewritten


def join_tied_heads(graph: Graph) -> Rewritten:
    tables = {node.inputs[0] for node in graph.nodes if isinstance(node.op, Gather)}
    heads = {node: table for node in graph.nodes if (table := _table_of(node)) in tables}
    if not heads or graph.training is not None:  # whose gradients are in parts too
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)
    for entry in rewriter.entries():
        if isinstance(entry, Node) and (table := heads.get(entry)) is not None:
            first = entry.inputs[0].producer
            assert first is not None
            context = replace(first.context, prefix=f"{entry.outputs[0].name}/")
            with rewriter.graph.within(replace(context, part_of=first.written)):
                x, weight = rewriter.inputs_of(first)[0], transpose(rewriter.tensors[table])
                rewriter.replace(entry, [first.op(x, weight)])
        else:
            rewriter.keep(entry)
    result = rewriter.finish()
    result.graph.cuts_tied_heads = True
    return result


def _table_of(node: Node) -> Tensor | None:
    """If the node joins the products of one tensor with all of a table's rows, in their order."""
    if not isinstance(node.op, Concat) or node.op.axis != node.outputs[0].ndim - 1:
        return None
    end, alike = 0, set()
    for part in node.inputs:
        product = part.producer
        if product is None or not isinstance(product.op, Matmul) or product.is_in_loop:
            return None
        turn = product.inputs[1].producer
        if turn is None or turn.op != Transpose((1, 0)):
            return None
        cut, rows = turn.inputs[0].producer, range(end, end + part.shape[-1])
        if cut is None or cut.op != Slice((rows, range(cut.inputs[0].shape[1]))):
            return None
        end, table = rows.stop, cut.inputs[0]
        alike.add((product.inputs[0], table, product.context.placing))
    return table if len(alike) == 1 and end == table.shape[0] else None
