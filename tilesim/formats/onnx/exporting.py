"""Each built-in op as ONNX nodes, and as a step of the record."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilesim.dtypes import FLOAT, INT64
from tilesim.formats.onnx.node import GRAPHCORE
from tilesim.formats.onnx.to_arithmetic import common, write_elementwise, write_reduction
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node
from tilesim.lowering.op import Op
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.image import NormalizeImage
from tilesim.ops.indexing.tables import Gather, ScatterAdd
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.splines.basis import SplineBasis
from tilesim.ops.splines.weighting import SplineWeighting
from tilesim.ops.views.axes import Broadcast, Reshape, Reverse, Transpose
from tilesim.ops.views.remapping import BACKWARD_MODES, Remap, RemapLike
from tilesim.ops.views.slicing import Concat, Pad, Slice
from tilesim.ops.windows.convolution import Conv
from tilesim.ops.windows.matrices import Matmul
from tilesim.ops.windows.pooling import Pool
from tilesim.ops.windows.problem import Window

# An exporter writes nodes, the last of which gives the op's outputs. It returns the name and the
# keywords of the builder that restores the op.
Entry = tuple[str, dict[str, Any]]
Exporter = Callable[[Writer, Any, Node, list[str]], Entry]
EXPORTERS: dict[type[Op], Exporter] = {}
BEFORE_THE_FIRST = np.iinfo(np.int64).min


def exports(*classes: type[Op]) -> Callable[[Exporter], Exporter]:
    def register(exporter: Exporter) -> Exporter:
        EXPORTERS.update(dict.fromkeys(classes, exporter))
        return exporter

    return register


@exports(Elementwise)
def _elementwise(w: Writer, op: Elementwise, node: Node, xs: list[str]) -> Entry:
    write_elementwise(w, op, node, xs)
    return "elementwise", {"formula": op.name, "dtype": op.dtype.name}


@exports(Reduce)
def _reduce(w: Writer, op: Reduce, node: Node, xs: list[str]) -> Entry:
    write_reduction(w, op, node, xs[0])
    return op.kind, {"axis": op.axes, "keepdims": op.keepdims}


@exports(Transpose)
def _transpose(w: Writer, op: Transpose, node: Node, xs: list[str]) -> Entry:
    w.node("Transpose", *xs, perm=op.perm)
    return "transpose", {"perm": op.perm}


@exports(Reshape)
def _reshape(w: Writer, op: Reshape, node: Node, xs: list[str]) -> Entry:
    w.node("Reshape", *xs, w.constant(op.shape), allowzero=int(0 in op.shape))
    return "reshape", {"shape": op.shape}


@exports(Broadcast)
def _broadcast(w: Writer, op: Broadcast, node: Node, xs: list[str]) -> Entry:
    w.node("Expand", *xs, w.constant(op.shape))
    return "broadcast", {"shape": op.shape}


def _write_slice(w: Writer, x: str, slices: Sequence[Sequence[int]], axes: Sequence[int]) -> None:
    starts, ends, steps = zip(*slices)
    w.node("Slice", x, *map(w.constant, (starts, ends, list(axes), steps)))


@exports(Reverse)
def _reverse(w: Writer, op: Reverse, node: Node, xs: list[str]) -> Entry:
    _write_slice(w, xs[0], [(-1, BEFORE_THE_FIRST, -1)] * len(op.dims), op.dims)
    return "reverse", {"dims": op.dims}


@exports(Slice)
def _slice(w: Writer, op: Slice, node: Node, xs: list[str]) -> Entry:
    def bounds(part: range) -> tuple[int, int, int]:
        if len(part) < 2:
            return (part[0], part[0] + 1, 1) if part else (0, 0, 1)
        return part.start, part.stop if part.stop >= 0 else BEFORE_THE_FIRST, part.step

    slices = [bounds(part) for part in op.ranges]
    _write_slice(w, xs[0], slices, range(len(slices)))
    return "slice", {"slices": slices}


@exports(Concat)
def _concat(w: Writer, op: Concat, node: Node, xs: list[str]) -> Entry:
    w.node("Concat", *xs, axis=op.axis)
    return "concat", {"axis": op.axis}


def _pads(widths: Sequence[tuple[int, int]]) -> list[int]:
    return [width[side] for side in (0, 1) for width in widths]


@exports(Pad)
def _pad(w: Writer, op: Pad, node: Node, xs: list[str]) -> Entry:
    dtype = node.inputs[0].dtype
    wide, fill = common(dtype), np.frombuffer(op.bits, dtype)[0]
    operands = w.constant(_pads(op.widths)), w.constant(fill.astype(wide), wide)
    w.cast(w.node("Pad", w.cast(xs[0], dtype, wide), *operands), wide, dtype)
    bits = np.array(fill, dtype.newbyteorder("<")).tobytes().hex()
    return "pad", {"widths": op.widths, "bits": bits}


@exports(Gather)
def _gather(w: Writer, op: Gather, node: Node, xs: list[str]) -> Entry:
    dtype = node.inputs[1].dtype
    w.node("Gather", xs[0], w.cast(xs[1], dtype, common(dtype)), axis=op.axis)
    return "gather", {"axis": op.axis}


@exports(ScatterAdd)
def _scatter_add(w: Writer, op: ScatterAdd, node: Node, xs: list[str]) -> Entry:
    shape, dtype = node.outputs[0].spec
    wide = FLOAT if dtype.kind == "f" else common(dtype)
    index = w.node("Unsqueeze", w.cast(xs[1], node.inputs[1].dtype, INT64), w.constant([1]))
    operands = w.filled(0, shape, wide), index, w.cast(xs[0], dtype, wide)
    w.cast(w.node("ScatterND", *operands, reduction="add"), wide, dtype)
    return "scatter_add", {"size": op.size}


@exports(Matmul)
def _matmul(w: Writer, op: Matmul, node: Node, xs: list[str]) -> Entry:
    w.node("MatMul", *xs)
    return "matmul", {}


def _sliding(windows: Sequence[Window]) -> tuple[dict[str, Any], list[tuple[int, int]]]:
    """The keywords that ONNX and the ops spell alike, and the padding."""
    steps = {"strides": [x.stride for x in windows], "dilations": [x.dilation for x in windows]}
    return steps, [(x.before, x.after) for x in windows]


@exports(Conv)
def _conv(w: Writer, op: Conv, node: Node, xs: list[str]) -> Entry:
    steps, padding = _sliding(op.windows)
    w.node("Conv", *xs, group=op.groups, pads=_pads(padding), **steps)
    return "conv", {"groups": op.groups, "padding": padding, **steps}


@exports(Pool)
def _pool(w: Writer, op: Pool, node: Node, xs: list[str]) -> Entry:
    (_, channels, *_), dtype = node.inputs[0].spec
    (steps, padding), kernel = _sliding(op.windows), [x.kernel for x in op.windows]
    if op.kind == "sum":
        ones = w.filled(1, (channels, 1, *kernel), dtype)
        w.node("Conv", *xs, ones, group=max(channels, 1), pads=_pads(padding), **steps)
    elif all(max(x.before, x.after) < (x.kernel if x.dilation == 1 else 1) for x in op.windows):
        w.node("MaxPool", *xs, kernel_shape=kernel, pads=_pads(padding), **steps)
    else:  # a window may hold only padding, which MaxPool does not define
        pads = w.constant(_pads([(0, 0), (0, 0), *padding]))
        padded = w.node("Pad", *xs, pads, w.constant(-np.inf, dtype))
        w.node("MaxPool", padded, kernel_shape=kernel, **steps)
    return op.name, {"kernel": kernel, "padding": padding, **steps}


def _write_graphcore(w: Writer, op_type: str, xs: list[str], **attributes: Any) -> None:
    w.node(op_type, *xs, **attributes)
    w.graph.node[-1].domain = GRAPHCORE


@exports(Remap, RemapLike)
def _remap(w: Writer, op: Remap, node: Node, xs: list[str]) -> Entry:
    _write_graphcore(w, "TensorRemap", xs, remap_type=BACKWARD_MODES.index(op.backward))
    return "remap", {"backward": op.backward}


@exports(NormalizeImage)
def _normalize_image(w: Writer, op: NormalizeImage, node: Node, xs: list[str]) -> Entry:
    _write_graphcore(w, "NormalizeImage", xs, scale=op.scale)
    return "normalize_image", {"scale": op.scale}


@exports(SplineBasis)
def _spline_basis(w: Writer, op: SplineBasis, node: Node, xs: list[str]) -> Entry:
    _write_graphcore(w, "SplineBasis", xs, degree=op.degree)
    return "spline_basis", {"degree": op.degree}


@exports(SplineWeighting)
def _spline_weighting(w: Writer, op: SplineWeighting, node: Node, xs: list[str]) -> Entry:
    _write_graphcore(w, "SplineWeighting", xs)
    return "spline_weighting", {}
