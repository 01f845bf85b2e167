"""End a run with the update of the states, and put a loop around its micro-batches.

Afterwards the graph has no `updates`, only Update nodes. With micro-batches, whatever takes an
Averaged tensor runs after the loop, and all else inside it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import Error
from tilesim.graph.context import Context, Loop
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


def close(graph: Graph, micro_batches: int | None) -> Rewritten:
    if micro_batches is None and not graph.updates:
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)
    if micro_batches is None:
        for entry in graph.in_order():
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
        with graph.within(replace(graph.context, prefix="update/", scope="update")):
            Update().apply(*(rewriter.tensors[each] for each in (*changing, *changing.values())))


def _in_micro_batches(rewriter: Rewriter, count: int) -> None:
    old, graph, loop = rewriter.old, rewriter.graph, Loop(count)
    graph.micro_batch = loop
    means = [node for node in old.nodes if isinstance(node.op, Averaged)]
    later = _after(old, means)
    for name, tensor in old.outputs.items():
        if tensor.producer in later:
            raise Error(f"output {name!r} needs the mean gradients, so no micro-batch can give it")
    for tensor in old.tensors:
        if tensor.producer is None:
            rewriter.keep(tensor)
    with graph.within(Context(prefix="accumulate/", scope="accumulate")):
        totals = [Carry()(_zeros(graph, node.outputs[0], count)) for node in means]
    following = {}
    for node in old.nodes:
        with graph.within(Context(prefix="accumulate/", scope="accumulate", loops=(loop,))):
            if node in means:
                total, (part,) = totals[means.index(node)], rewriter.inputs_of(node)
                following[node] = scaled(part, 1 / count, total)
            elif node not in later:
                context = replace(node.context, loops=(loop, *node.context.loops))
                rewriter.keep(node, context)
    each_time = {x: new for x, new in old.updates.items() if new.producer not in later}
    with graph.within(Context(prefix="accumulate/", scope="accumulate", loops=(loop,))):
        if means:
            ends = Update().apply(*totals, *following.values())
            rewriter.tensors.update(zip((node.outputs[0] for node in means), ends))
        _update(rewriter, each_time)
    for node in old.nodes:
        if node in later and node not in following:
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
            with rewriter.graph.within(Context(prefix="accumulate/", scope="accumulate")):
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
        is_free = streamed.isdisjoint(node.outputs) and not node.context.loops
        if is_free and needed_in_loop.isdisjoint(node.outputs) and takers & set(node.outputs):
            later.add(node)
        is_later = node in later and not isinstance(node.op, Averaged)
        (takers if is_later else needed_in_loop).update(node.inputs)
    return later
