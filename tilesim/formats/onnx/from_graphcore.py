"""Converters of the ops in the domain `ai.graphcore`."""

from __future__ import annotations

from collections.abc import Sequence

from tilesim import limits, ops
from tilesim.formats.onnx import values
from tilesim.formats.onnx.node import GRAPHCORE, OnnxNode, converts
from tilesim.formats.onnx.values import Value
from tilesim.ops.views.remapping import BACKWARD_MODES


@converts("NormalizeImage", domain=GRAPHCORE)
def _normalize_image(node: OnnxNode) -> Value:
    image, offsets, scales = map(node.tensor, range(3))
    return ops.normalize_image(image, offsets, scales, node.number("scale", 1))


@converts("Reverse", domain=GRAPHCORE)
def _reverse(node: OnnxNode) -> Value:
    return ops.reverse(node.tensor(0), node.ints("dimensions"))


@converts("TensorRemap", domain=GRAPHCORE)
def _tensor_remap(node: OnnxNode) -> Value:
    x, like = node.tensor(0), node.optional(1)
    mode = limits.integer(node.integer("remap_type", 0), "remap_type", 0, len(BACKWARD_MODES) - 1)
    return ops.remap(x, None if like is None else values.tensor(like), BACKWARD_MODES[mode])


@converts("SplineWeighting", domain=GRAPHCORE)
def _spline_weighting(node: OnnxNode) -> Value:
    return ops.spline_weighting(*map(node.tensor, range(4)))


@converts("SplineBasis", domain=GRAPHCORE)
def _spline_basis(node: OnnxNode) -> Sequence[Value]:
    pseudo, kernel_size, is_open = map(node.tensor, range(3))
    return ops.spline_basis(pseudo, kernel_size, is_open, node.integer("degree"))
