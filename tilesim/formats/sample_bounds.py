"""The ranges that made-up data must keep to, where an input serves as indices or coordinates."""

from __future__ import annotations

import numpy as np

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import ViewOp
from tilesim.ops.indexing.indices import TakesIndices
from tilesim.ops.splines.basis import SplineBasis
from tilesim.ops.splines.weighting import SplineWeighting
from tilesim.ops.views.remap import Remap


def bound_samples(graph: Graph) -> None:
    """Carry each op's limit back to the inputs. All ranges start at 0, so the lowest end holds."""
    ends: dict[Tensor, int] = {}

    def limit(x: Tensor, end: int) -> None:
        if x.dtype.kind in "iu":
            end = min(end, np.iinfo(x.dtype).max + 1)
        ends[x] = min(end, ends.get(x, end))

    for node in reversed(graph.nodes):
        if isinstance(node.op, TakesIndices):
            limit(node.inputs[node.op.index_input], node.op.index_end(node))
        elif isinstance(node.op, SplineWeighting):
            limit(node.inputs[3], node.inputs[1].shape[0])
        elif isinstance(node.op, SplineBasis):
            limit(node.inputs[0], 1)
        if node.outputs[0] in ends:
            for x in _passed_on(node):
                limit(x, ends[node.outputs[0]])
    for name, x in graph.inputs.items():
        if ends.get(x) and x.dtype.kind != "b":
            graph.bounds[name] = 0, ends[x]


def _passed_on(node: Node) -> tuple[Tensor, ...]:
    """The inputs whose values the output repeats."""
    if isinstance(node.op, ViewOp) or node.op.name == "cast":
        return node.inputs
    picks = isinstance(node.op, TakesIndices) and node.op.picks
    return node.inputs[:1] if picks or isinstance(node.op, Remap) else ()
