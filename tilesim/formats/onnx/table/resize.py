"""Resizing, and trading channels for pixels."""

from __future__ import annotations

from typing import Any

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT32
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import floats
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.resampling import points, resize
from tilesim.ops.resampling.taps import Resample


def _listed(node: OnnxNode, position: int, role: str) -> Any:
    """An empty operand counts as one that is left out."""
    if not node.given(position) or not node.spec(position).size:
        return None
    return node.known(position, role).reshape(-1).tolist()


@converts("Resize")
def _resize(node: OnnxNode) -> Tensor:
    if node.opset < 11:
        return _upsample(node)
    x, coordinates = node[0], node.choice("coordinate_transformation_mode", resize.COORDINATES)
    axes, region = node.ints("axes", range(x.ndim)), None
    if coordinates == "tf_crop_and_resize":
        ends = _listed(node, 1, "roi") or [0] * len(axes) + [1] * len(axes)
        if len(ends) != 2 * len(axes):
            raise Error(f"roi {ends} needs a start and an end for each of {len(axes)} axes")
        region = list(zip(ends, ends[len(axes) :]))
    elif node.given(1):
        node.spec(1)  # it bears only on cropping
    fill = node.number("extrapolation_value", 0)
    return ops.resize(
        x,
        _listed(node, 3, "sizes"),
        _listed(node, 2, "scales"),
        node.choice("mode", resize.MODES),
        axes=axes,
        coordinates=coordinates,
        rounding=node.choice("nearest_mode", tuple(resize.ROUNDINGS)),
        aspect=node.choice("keep_aspect_ratio_policy", resize.ASPECTS),
        cubic_coefficient=node.number("cubic_coeff_a", -0.75),
        exclude_outside=node.flag("exclude_outside"),
        antialias=node.flag("antialias"),
        region=region,
        fill=0 if region is None else fill,
    )


@converts("Upsample")
def _upsample(node: OnnxNode) -> Tensor:
    """Also the first Resize. ONNX Runtime rounds it up along an axis that shrinks."""
    x, mode = node[0], node.choice("mode", ("nearest", "linear"))
    scales = _listed(node, 1, "scales")
    if len(scales or ()) != x.ndim:
        raise Error(f"scales {scales} needs one entry for each axis of {x.shape}")
    for rounding, shrinks in (("ceil", True), ("floor", False)):
        axes = [axis for axis, scale in enumerate(scales) if (scale < 1) == shrinks]
        if axes:
            own = [scales[axis] for axis in axes]
            x = ops.resize(
                x, None, own, mode, axes=axes, coordinates="asymmetric", rounding=rounding
            )
    return x


@exports(Resample)
def _write_resample(w: Writer, op: Resample, node: Node, xs: list[str]) -> Entry:
    x, _, *weights = node.inputs
    if weights:
        taps = weights[0].shape[1]
        index = w.node(
            "Add", w.node("Unsqueeze", xs[1], w.constant([1])), w.constant(range(taps), INT32)
        )
        read = w.node("Gather", w.cast(xs[0], x.dtype, FLOAT), index, axis=op.axis)
        shape = weights[0].shape + (1,) * (x.ndim - op.axis - 1)
        products = w.node("Mul", read, w.node("Reshape", xs[2], w.constant(shape)))
        w.cast(w.node("ReduceSum", products, w.constant([op.axis + 1]), keepdims=0), FLOAT, x.dtype)
    else:
        w.node("Gather", *xs, axis=op.axis)
    return "resample", {"axis": op.axis}


@restores("resample")
def _restore_resample(x: Tensor, first: Tensor, *weights: Tensor, axis: int) -> Tensor:
    starts = limits.integers(x.graph.constants[first].tolist(), "its table")
    op = Resample(limits.checked_axis(axis, x.ndim, "resample"), starts)
    return op(floats(x) if weights else x, first, *weights)


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(node: OnnxNode) -> Tensor:
    move = ops.depth_to_space if node.op_type == "DepthToSpace" else ops.space_to_depth
    return move(node[0], node.integer("blocksize"), node.choice("mode", ("DCR", "CRD")))


@converts("GridSample")
def _grid_sample(node: OnnxNode) -> Tensor:
    # Before opset 20 it had two dimensions, and its modes were named for that.
    mode = node.choice("mode", (*points.MODES, "bilinear", "bicubic")).removeprefix("bi")
    padding = node.choice("padding_mode", points.PADDINGS)
    return points.GridSample(mode, padding, node.flag("align_corners"))(node[0], node[1])
