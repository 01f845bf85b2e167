"""Do a matmul by a large table in parts, as Graphcore's own language models do.

The table lies as its gather wants it, so the matmul rearranges it at each run. Afterwards only one
part is held twice at a time.
"""

from __future__ import annotations

from dataclasses import replace

from tilesim.graph.blocks import nodes_of
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.hardware.target import Target
from tilesim.lowering.owners import Owners
from tilesim.ops.indexing.tables import Gather
from tilesim.ops.views.slices import concat
from tilesim.ops.windows.matrices import Matmul
from tilesim.passes.rewriter import Rewriter, Rewritten

LARGEST_PART = 1 / 64  # of a chip's memory


def cut_tied_heads(graph: Graph, target: Target) -> Rewritten:
    owners, rewriter = Owners(graph.nodes), Rewriter(graph)
    tables = owners.of_all(node.inputs[0] for node in graph.nodes if isinstance(node.op, Gather))
    tables &= {*graph.constants, *graph.states}
    most = max(int(LARGEST_PART * target.tiles * target.bytes_per_tile), 1)
    rewriter.keep_sources()
    for entry in graph.root.body:
        node, *others = nodes_of(entry)
        is_tied = isinstance(node.op, Matmul) and not tables.isdisjoint(owners[node.inputs[1]])
        # A result in parts cannot be overwritten in place, which costs more if it is the larger.
        is_worth_it = is_tied and node.inputs[1].nbytes > max(most, node.outputs[0].nbytes)
        if is_worth_it and not others and not node.is_in_loop:
            _add_parts(rewriter, node, -(-node.inputs[1].nbytes // most))
        else:
            for each in rewriter.nodes_in([entry]):
                rewriter.keep(each)
    return rewriter.finish()


def _add_parts(rewriter: Rewriter, node: Node, count: int) -> None:
    x, weight = rewriter.inputs_of(node)
    columns = weight.shape[-1]
    width = -(-columns // count)
    context = replace(node.context, prefix=f"{node.outputs[0].name}/", part_of=node.written)
    with rewriter.graph.within(context):
        parts = [node.op(x, weight[..., k : k + width]) for k in range(0, columns, width)]
        rewriter.replace(node, [concat(parts, -1)])
