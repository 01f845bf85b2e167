"""Which axis of a model's scores holds the classes."""

from __future__ import annotations

from tilesim.graph.tensor import Tensor
from tilesim.ops.views.axes import Transpose
from tilesim.ops.windows.convolution import BiasedConv, Conv, VolumeConv
from tilesim.ops.windows.matrices import Matmul
from tilesim.ops.windows.transposed import ConvTranspose


def find_class_axis(scores: Tensor) -> int:
    """That of the last layer's outputs: a convolution's channels, and else the last."""
    x, places = scores, list(range(scores.ndim))  # where each axis of `x` ends up
    while (node := x.producer) is not None and x.ndim > 2:
        if isinstance(node.op, Conv | BiasedConv | VolumeConv | ConvTranspose):
            return places[1]
        alike = [each for each in node.inputs if each.ndim == x.ndim and each.dtype.kind == "f"]
        if isinstance(node.op, Matmul) or not alike:
            return places[-1]
        if isinstance(node.op, Transpose):
            places = [places[node.op.perm.index(axis)] for axis in range(x.ndim)]
        x = max(alike, key=lambda each: each.size)
    return -1
