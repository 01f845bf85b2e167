"""End a run with the update of the states, and put a loop around its micro-batches.

Afterwards the graph has no `updates`, only Update nodes. With micro-batches, whatever takes an
Averaged tensor runs after the loop, and all else inside it.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import Error
from tilesim.graph.blocks import MicroBatches, with_streams
from tilesim.graph.context import Context
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.loops.entries import Carry
from tilesim.ops.loops.updates import Averaged, Update
from tilesim.ops.normalization.moments import scaled
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.axes import broadcast_to
from tilesim.passes.rewriter import Rewriter, Rewritten

# A sum of this many loses 4 of half's 11 bits. Longer ones are kept in float32.
MOST_SUMMED_IN_HALF = 16
ACCUMULATE = Context("accumulate/", "accumulate")


def close(graph: Graph, micro_batches: int | None) -> Rewritten:
    if micro_batches is None and not graph.updates:
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)
    if micro_batches is None:
        for entry in rewriter.entries():
            rewriter.keep(entry)
        _update(rewriter, graph.updates)
    else:
        _in_micro_batches(rewriter, micro_batches)
    result = rewriter.finish()
    result.graph.updates.clear()
    return result


def _update(rewriter: Rewriter, updates: Mapping[Tensor, Tensor]) -> None:
    changing = {state: new for state, new in updates.items() if state.size and new is not state}
    if changing:
        graph = rewriter.graph
        with graph.within(Context("update/", "update")):
            Update().apply(*(rewriter.tensors[each] for each in (*changing, *changing.values())))


def _in_micro_batches(rewriter: Rewriter, count: int) -> None:
    old, graph = rewriter.old, rewriter.graph
    means = [node for node in old.nodes if isinstance(node.op, Averaged)]
    later = _after(old, means)
    for name, tensor in old.outputs.items():
        if tensor.producer in later:
            raise Error(f"output {name!r} needs the mean gradients, so no micro-batch can give it")
    rewriter.keep_sources()
    with graph.within(ACCUMULATE):
        totals = {node: Carry()(_zeros(graph, node.outputs[0], count)) for node in means}
    each_time = {x: new for x, new in old.updates.items() if new.producer not in later}
    with graph.inside(MicroBatches(count)) as loop, graph.within(ACCUMULATE):
        following = []
        for node in rewriter.nodes_in(old.root.body):
            if node in totals:
                following.append(scaled(rewriter.inputs_of(node)[0], 1 / count, totals[node]))
            elif node not in later:
                rewriter.keep(node)
        if means:
            ends = Update().apply(*totals.values(), *following)
            rewriter.tensors.update(zip((node.outputs[0] for node in means), ends))
        _update(rewriter, each_time)
        loop.body[:] = with_streams(loop.body, old.inputs, old.outputs)
    for node in rewriter.nodes_in(old.root.body):
        if node in later and node not in totals:
            _narrow_means(rewriter, node)
            rewriter.keep(node)
    _update(rewriter, {x: new for x, new in old.updates.items() if x not in each_time})


def _zeros(graph: Graph, like: Tensor, count: int) -> Tensor:
    dtype = like.dtype if count <= MOST_SUMMED_IN_HALF else FLOAT
    return broadcast_to(as_tensor(graph, "micro-batches", np.zeros((), dtype)), like.shape)


def _narrow_means(rewriter: Rewriter, taker: Node) -> None:
    """Each just before it is taken, so that only one is held twice at a time."""
    for mean in taker.inputs:
        if rewriter.tensors[mean].dtype != mean.dtype:
            with rewriter.graph.within(ACCUMULATE):
                rewriter.tensors[mean] = cast(rewriter.tensors[mean], mean.dtype)


def _after(graph: Graph, means: list[Node]) -> set[Node]:
    """The nodes that depend on a mean, and those that serve only such nodes and need no input."""
    later, streamed = set(means), set(graph.inputs.values())
    for node in graph.nodes:
        if any(tensor.producer in later for tensor in node.inputs):
            later.add(node)
        elif not streamed.isdisjoint(node.inputs):
            streamed.update(node.outputs)
    needed_in_loop = set(graph.outputs.values())
    takers: set[Tensor] = set()
    for node in reversed(graph.nodes):
        is_free = streamed.isdisjoint(node.outputs) and not node.is_in_loop
        if is_free and needed_in_loop.isdisjoint(node.outputs) and takers & set(node.outputs):
            later.add(node)
        is_later = node in later and not isinstance(node.op, Averaged)
        (takers if is_later else needed_in_loop).update(node.inputs)
    return later
