"""Slices at a run-time offset. A gather and a scatter keep their shapes fixed, unlike a Slice."""

from __future__ import annotations

from tilesim.base.dtypes import INT64
from tilesim.formats.onnx.entries import Entry, exports
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node
from tilesim.ops.indexing.offsets import DynamicSlice, DynamicUpdateSlice


def _places(w: Writer, node: Node, xs: list[str], size: int) -> str:
    offset = w.node("Reshape", w.cast(xs[-1], node.inputs[-1].dtype, INT64), w.constant([1]))
    return w.node("Add", offset, w.node("Range", *map(w.constant, (0, size, 1))))


@exports(DynamicSlice)
def _write_slice(w: Writer, op: DynamicSlice, node: Node, xs: list[str]) -> Entry:
    w.node("Gather", xs[0], _places(w, node, xs, op.size), axis=op.axis)
    return "dynamic_slice", {"size": op.size, "axis": op.axis}


@exports(DynamicUpdateSlice)
def _write_update(w: Writer, op: DynamicUpdateSlice, node: Node, xs: list[str]) -> Entry:
    shape = node.inputs[1].shape
    along = [size if axis == op.axis else 1 for axis, size in enumerate(shape)]
    places = w.node("Reshape", _places(w, node, xs, shape[op.axis]), w.constant(along))
    index = w.node("Expand", places, w.constant(shape))
    w.node("ScatterElements", xs[0], index, xs[1], axis=op.axis)
    return "dynamic_update_slice", {"axis": op.axis}
