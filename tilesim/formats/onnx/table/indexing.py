"""Gathers and scatters."""

from __future__ import annotations

from tilesim import limits, ops
from tilesim.dtypes import FLOAT, INT64
from tilesim.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    apply,
)
from tilesim.formats.onnx.writer import Writer, common
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.indexing.tables import Gather, ScatterAdd
from tilesim.ops.views.slicing import along


@converts("Gather")
def _gather(node: OnnxNode) -> Tensor:
    x, index = node.first(2)
    axis = node.axis(x.ndim, 0)
    rows, shape = x.shape[axis], (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    if index.size and index.dtype.kind in "iu" and (known := node.if_known(1)) is not None:
        for extreme in (known.min(), known.max()):
            limits.integer(extreme, f"an index into axis {axis} of {x.shape}", -rows, rows - 1)
        if index.size == 1:  # a view, which costs nothing
            return ops.reshape(x[along(axis, known.item())], shape)
    return ops.gather(x, index, axis)


@exports(Gather)
def _write_gather(w: Writer, op: Gather, node: Node, xs: list[str]) -> Entry:
    dtype = node.inputs[1].dtype
    w.node("Gather", xs[0], w.cast(xs[1], dtype, common(dtype)), axis=op.axis)
    return "gather", {"axis": op.axis}


@converts("ScatterND")
def _scatter_nd(node: OnnxNode) -> Tensor:
    x, index, updates = node[0], node[1], node[2]
    if node.attribute("reduction", "STRING", b"none") != b"add":
        raise Error("attribute 'reduction' is supported only as 'add'")
    if not x.ndim or index.shape[-1:] != (1,) or updates.shape != index.shape[:-1] + x.shape[1:]:
        raise Error(
            f"indices {index.shape} and updates {updates.shape} must name and fill"
            f" whole rows of {x.shape}; other forms are not supported"
        )
    rows = ops.reshape(updates, (index.size, *x.shape[1:]))
    sums = ops.scatter_add(rows, ops.reshape(index, (index.size,)), x.shape[0])
    return apply("add", x, sums)


@exports(ScatterAdd)
def _write_scatter_add(w: Writer, op: ScatterAdd, node: Node, xs: list[str]) -> Entry:
    shape, dtype = node.outputs[0].spec
    wide = FLOAT if dtype.kind == "f" else common(dtype)
    index = w.node("Unsqueeze", w.cast(xs[1], node.inputs[1].dtype, INT64), w.constant([1]))
    operands = w.filled(0, shape, wide), index, w.cast(xs[0], dtype, wide)
    w.cast(w.node("ScatterND", *operands, reduction="add"), wide, dtype)
    return "scatter_add", {"size": op.size}
