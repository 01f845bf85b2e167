"""Make a graph into what one of several replicas runs.

Afterwards each mean gradient is also the mean over the replicas, and each has its own random
numbers.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tilesim.base.members import Ring
from tilesim.graph.context import Context, Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.collectives import AllReduce, rank_in
from tilesim.ops.dropout_masks import Dropout, MemberDropout
from tilesim.ops.loops.updates import Averaged
from tilesim.ops.random_numbers import Draw
from tilesim.passes.rewriter import Rewriter, Rewritten

RUNS_APART = 2**24  # a replica draws what the one before it would, so many runs later


def replicate(graph: Graph, ring: Ring) -> Rewritten:
    rewriter = Rewriter(graph)
    new, rank = rewriter.graph, rank_in(rewriter.graph, ring)
    for entry in rewriter.entries():
        if isinstance(entry, Node) and isinstance(entry.op, Dropout | Draw):
            with new.within(replace(entry.context, prefix=f"{entry.outputs[0].name}/")):
                rewriter.replace(
                    entry, [_own_numbers(entry, rewriter.inputs_of(entry), ring, rank)]
                )
            continue
        rewriter.keep(entry)
        if isinstance(entry, Node) and isinstance(entry.op, Averaged) and entry.outputs[0].size:
            (mean,), placing = entry.outputs, entry.context.placing
            written = Written("all_reduce", placing.follows or mean.name)
            with new.within(Context("update/", "update", written, placing=placing)):
                own = rewriter.tensors[mean]
                rewriter.tensors[mean] = AllReduce(ring, averages=True)(own, rank)
    return rewriter.finish()


def _own_numbers(node: Node, inputs: list[Tensor], ring: Ring, rank: Tensor) -> Tensor:
    op = node.op
    if not isinstance(op, Dropout):
        return op(inputs[0] + rank * RUNS_APART)
    if not isinstance(op, MemberDropout):
        op = MemberDropout(op.rate, op.seed, node.outputs[0].shape)
    # Its elements are numbered as if the replicas' tensors lay one after another.
    return op.at_rank(inputs, ring, math.prod(op.whole))
