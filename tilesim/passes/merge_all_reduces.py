"""Send small tensors round a ring together, since each step of it has a high fixed cost.

An all-reduce waits for like ones until something takes its result, or until they fill a buffer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from tilesim.graph.blocks import nodes_of
from tilesim.graph.context import Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.hardware.target import Target
from tilesim.ops.collectives import AllReduce
from tilesim.ops.loops.updates import after_means
from tilesim.passes.rewriter import Rewriter, Rewritten

BUFFER_SHARE = 1 / 8  # of a chip's memory


def merge_all_reduces(graph: Graph, target: Target) -> Rewritten:
    most = BUFFER_SHARE * target.tiles * target.bytes_per_tile
    rewriter, after_mean = Rewriter(graph), after_means(graph)
    waiting: dict[Hashable, list[Node]] = defaultdict(list)
    sizes: dict[Hashable, int] = defaultdict(int)
    kind_of: dict[Tensor, Hashable] = {}

    def send(kinds: Iterable[Hashable]) -> None:
        for kind in dict.fromkeys(kinds):
            if nodes := waiting.pop(kind, None):
                sizes[kind] = 0
                _add_merged(rewriter, nodes)

    rewriter.keep_sources()
    for entry in graph.root.body:
        nodes = nodes_of(entry)
        taken = (x for node in nodes for x in node.inputs if x not in rewriter.tensors)
        send([kind_of[x] for x in taken if x in kind_of])
        if isinstance(entry, Node) and isinstance(entry.op, AllReduce):
            (out,), (chip, backward, _) = entry.outputs, entry.context.placing
            kind = kind_of[out] = entry.op, out.dtype, chip, backward, out in after_mean
            if sizes[kind] + out.nbytes > most:
                send([kind])
            waiting[kind].append(entry)
            sizes[kind] += out.nbytes
        else:
            for node in rewriter.nodes_in([entry]):
                rewriter.keep(node)
    send(list(waiting))
    return rewriter.finish()


def _add_merged(rewriter: Rewriter, nodes: list[Node]) -> None:
    first, graph = nodes[0], rewriter.graph
    context = first.context
    if len(nodes) > 1:
        name = f"{first.written.name} and {len(nodes) - 1} more"
        context = replace(context, part_of=Written(first.written.op, name))
    inputs = [*(node.inputs[0] for node in nodes), first.inputs[-1]]
    outputs = [node.outputs[0] for node in nodes]
    with graph.within(context):
        merged = graph.add_node(
            first.op,
            [rewriter.tensors[x] for x in inputs],
            [x.spec for x in outputs],
            [x.name for x in outputs],
        )
    rewriter.tensors.update(zip(outputs, merged.outputs))
