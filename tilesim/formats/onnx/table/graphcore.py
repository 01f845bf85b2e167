"""The ops of the domain `ai.graphcore`."""

from __future__ import annotations

from collections.abc import Sequence

from tilesim import limits, ops
from tilesim.formats.onnx.entries import GRAPHCORE, Entry, converts, exports
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.image import NormalizeImage
from tilesim.ops.splines.basis import SplineBasis
from tilesim.ops.splines.weighting import SplineWeighting
from tilesim.ops.views.remapping import BACKWARD_MODES, Remap, RemapLike


@converts("NormalizeImage", domain=GRAPHCORE)
def _normalize_image(node: OnnxNode) -> Tensor:
    image, offsets, scales = node.first(3)
    return ops.normalize_image(image, offsets, scales, node.number("scale", 1))


@exports(NormalizeImage)
def _write_normalize_image(w: Writer, op: NormalizeImage, node: Node, xs: list[str]) -> Entry:
    w.node("NormalizeImage", *xs, domain=GRAPHCORE, scale=op.scale)
    return "normalize_image", {"scale": op.scale}


@converts("Reverse", domain=GRAPHCORE)
def _reverse(node: OnnxNode) -> Tensor:
    return ops.reverse(node[0], node.ints("dimensions"))


@converts("TensorRemap", domain=GRAPHCORE)
def _tensor_remap(node: OnnxNode) -> Tensor:
    x, like = node[0], node.optional(1)
    mode = limits.integer(node.integer("remap_type", 0), "remap_type", 0, len(BACKWARD_MODES) - 1)
    return ops.remap(x, like, BACKWARD_MODES[mode])


@exports(Remap, RemapLike)
def _write_remap(w: Writer, op: Remap, node: Node, xs: list[str]) -> Entry:
    w.node("TensorRemap", *xs, domain=GRAPHCORE, remap_type=BACKWARD_MODES.index(op.backward))
    return "remap", {"backward": op.backward}


@converts("SplineWeighting", domain=GRAPHCORE)
def _spline_weighting(node: OnnxNode) -> Tensor:
    return ops.spline_weighting(*node.first(4))


@exports(SplineWeighting)
def _write_spline_weighting(w: Writer, op: SplineWeighting, node: Node, xs: list[str]) -> Entry:
    w.node("SplineWeighting", *xs, domain=GRAPHCORE)
    return "spline_weighting", {}


@converts("SplineBasis", domain=GRAPHCORE)
def _spline_basis(node: OnnxNode) -> Sequence[Tensor]:
    pseudo, kernel_size, is_open = node.first(3)
    return ops.spline_basis(pseudo, kernel_size, is_open, node.integer("degree"))


@exports(SplineBasis)
def _write_spline_basis(w: Writer, op: SplineBasis, node: Node, xs: list[str]) -> Entry:
    w.node("SplineBasis", *xs, domain=GRAPHCORE, degree=op.degree)
    return "spline_basis", {"degree": op.degree}
