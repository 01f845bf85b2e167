"""Dequantise each weight just before it is needed.

Quantisers put those nodes first in a file. In that order every weight would be live as floats at
once, and so take more memory than it did before it was quantised.
"""

from __future__ import annotations

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.quantization.bit_fields import Unpack
from tilesim.ops.quantization.scales import Dequantize
from tilesim.passes.rewriter import Rewriter, Rewritten


def delay_dequantizing(graph: Graph) -> Rewritten:
    delayed = _delayed(graph)
    if not delayed:
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)

    def make(tensors: tuple[Tensor, ...]) -> None:
        needed: set[Node] = set()
        waiting = list(tensors)
        while waiting:
            tensor = waiting.pop()
            node = tensor.producer
            if node is not None and node not in needed and tensor not in rewriter.tensors:
                needed.add(node)
                waiting.extend(node.inputs)
        for node in sorted(needed, key=lambda each: each.order):
            rewriter.keep(node)

    for entry in graph.in_order():
        if entry not in delayed:
            if isinstance(entry, Node):
                make(entry.inputs)
            rewriter.keep(entry)
    make(tuple(graph.outputs.values()))
    return rewriter.finish()


def _delayed(graph: Graph) -> set[Node]:
    """The nodes that widen constants, and those that take only their results and constants."""
    delayed: set[Node] = set()
    fixed = set(graph.constants)
    for node in graph.nodes:
        if fixed.issuperset(node.inputs):
            fixed.update(node.outputs)
            widens = isinstance(node.op, Dequantize | Unpack)
            if widens or any(x.producer in delayed for x in node.inputs):
                delayed.add(node)
    return delayed
