"""Work out on the host what a loaded model makes from parameters that are not being trained."""

from __future__ import annotations

from dataclasses import replace

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.ops.loops.scans import Scan
from tilesim.ops.parameters import Origin
from tilesim.passes.fold_constants import fold_constants
from tilesim.passes.prune import prune
from tilesim.passes.rewriter import Rewriter, Rewritten


def fold_parameters(graph: Graph) -> Rewritten:
    if not _has_any(graph):
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)
    for entry in rewriter.entries():
        if isinstance(entry, Node) and isinstance(entry.op, Origin):
            rewriter.tensors[entry.outputs[0]] = rewriter.tensors[entry.inputs[0]]
        elif isinstance(entry, Node) and isinstance(entry.op, Scan):
            op = replace(entry.op, body=fold_parameters(entry.op.body).graph)
            rewriter.keep(replace(entry, op=op))
        else:
            rewriter.keep(entry)
    result = rewriter.finish().then(fold_constants).then(prune)
    for node in result.graph.nodes:
        node.context = node.context.with_options(folds=False)
    return result


def _has_any(graph: Graph) -> bool:
    return any(
        node.context.options.folds
        or isinstance(node.op, Origin)
        or (isinstance(node.op, Scan) and _has_any(node.op.body))
        for node in graph.nodes
    )
