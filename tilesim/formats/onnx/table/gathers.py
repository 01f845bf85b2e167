"""Gathers, scatters, one-hot vectors and triangles."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT64, UINT8, Array
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    apply,
    filled,
    numbers,
    same_dtype,
)
from tilesim.formats.onnx.writer import UINT64, Writer, common
from tilesim.graph.tensor import Node, Tensor
from tilesim.kernels.table_rows import REDUCTIONS
from tilesim.ops.indexing.coordinates import GatherNd, ScatterNd
from tilesim.ops.indexing.elements import GatherElements, ScatterElements
from tilesim.ops.indexing.tables import Gather, ScatterAdd, gather_at


@converts("Gather")
def _gather(node: OnnxNode) -> Tensor:
    x, index = node.first(2)
    axis = node.axis(x.ndim, 0)
    rows = x.shape[axis]
    if index.size and index.dtype.kind in "iu" and (known := node.if_known(1)) is not None:
        for extreme in (known.min(), known.max()):
            limits.integer(extreme, f"an index into axis {axis} of {x.shape}", -rows, rows - 1)
        return gather_at(x, index, axis, known)
    return ops.gather(x, index, axis)


@restores("gather")
def _restore_gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """`ops.gather` may give a view."""
    return Gather(limits.checked_axis(axis, x.ndim, "gather"))(x, index)


@exports(Gather)
def _write_gather(w: Writer, op: Gather, node: Node, xs: list[str]) -> Entry:
    dtype = node.inputs[1].dtype
    w.node("Gather", xs[0], w.cast(xs[1], dtype, common(dtype)), axis=op.axis)
    return "gather", {"axis": op.axis}


@exports(ScatterAdd)
def _write_scatter_add(w: Writer, op: ScatterAdd, node: Node, xs: list[str]) -> Entry:
    shape, dtype = node.outputs[0].spec
    wide = FLOAT if dtype.kind == "f" else common(dtype)
    index = w.node("Unsqueeze", w.cast(xs[1], node.inputs[1].dtype, INT64), w.constant([1]))
    operands = w.filled(0, shape, wide), index, w.cast(xs[0], dtype, wide)
    w.cast(w.node("ScatterND", *operands, reduction="add"), wide, dtype)
    return "scatter_add", {"size": op.size}


@converts("GatherElements")
def _gather_elements(node: OnnxNode) -> Tensor:
    return ops.gather_elements(node[0], node[1], node.axis(node[0].ndim, 0))


@converts("GatherND")
def _gather_nd(node: OnnxNode) -> Tensor:
    return ops.gather_nd(node[0], node[1], node.integer("batch_dims", 0))


def _scattered(node: OnnxNode, scatter: Callable[..., Tensor]) -> Tensor:
    x, index, updates = node.first(3)
    reduction = node.choice("reduction", (*REDUCTIONS, "mean"))
    if reduction == "add" and x.dtype.kind == "b":  # to add truth values is to take the larger
        reduction = "max"
    if reduction != "mean":
        return scatter(x, index, updates, reduction=reduction)
    wide = (
        FLOAT
        if same_dtype(numbers(x), updates).kind == "f"
        else UINT64
        if x.dtype.kind == "u"
        else INT64
    )
    sums = scatter(ops.cast(x, wide), index, ops.cast(updates, wide), reduction="add")
    one = filled(sums, 1)
    ones = [ops.broadcast_to(one, each.shape) for each in (x, updates)]
    counts = scatter(ones[0], index, ones[1], reduction="add")
    if wide != FLOAT:  # the mean is rounded down
        sums = sums - ops.mod(sums, counts)
    return ops.cast(apply("divide", sums, counts), x.dtype)


@converts("ScatterElements", "Scatter")
def _scatter_elements(node: OnnxNode) -> Tensor:
    return _scattered(
        node, functools.partial(ops.scatter_elements, axis=node.axis(node[0].ndim, 0))
    )


@converts("ScatterND")
def _scatter_nd(node: OnnxNode) -> Tensor:
    return _scattered(node, ops.scatter_nd)


@exports(GatherElements)
def _write_gather_elements(w: Writer, op: GatherElements, node: Node, xs: list[str]) -> None:
    w.node("GatherElements", xs[0], w.cast(xs[1], node.inputs[1].dtype, INT64), axis=op.axis)


@exports(GatherNd)
def _write_gather_nd(w: Writer, op: GatherNd, node: Node, xs: list[str]) -> None:
    index = w.cast(xs[1], node.inputs[1].dtype, INT64)
    w.node("GatherND", xs[0], index, batch_dims=op.batch_dims)


def _write_scatter(w: Writer, op_type: str, node: Node, xs: list[str], **attributes: Any) -> None:
    """Runtimes reduce neither halves nor truth values."""
    dtype = node.outputs[0].dtype
    wide = FLOAT if dtype.kind == "f" else UINT8 if dtype.kind == "b" else dtype
    x, updates = w.cast(xs[0], dtype, wide), w.cast(xs[2], dtype, wide)
    index = w.cast(xs[1], node.inputs[1].dtype, INT64)
    w.cast(w.node(op_type, x, index, updates, **attributes), wide, dtype)


@exports(ScatterElements)
def _write_scatter_elements(w: Writer, op: ScatterElements, node: Node, xs: list[str]) -> None:
    _write_scatter(w, "ScatterElements", node, xs, axis=op.axis, reduction=op.reduction)


@exports(ScatterNd)
def _write_scatter_nd(w: Writer, op: ScatterNd, node: Node, xs: list[str]) -> None:
    _write_scatter(w, "ScatterND", node, xs, reduction=op.reduction)


def known_integer(node: OnnxNode, position: int, role: str) -> int:
    """An input of one number, which must be known while loading. A float is cut."""
    values = node.known(position, role)
    if values.size != 1 or not np.isfinite(values).all():
        raise Error(f"its {role} must be one whole number, found {values.tolist()}")
    return int(values.item())


@converts("OneHot")
def _one_hot(node: OnnxNode) -> Tensor:
    index = numbers(node[0])
    if index.dtype.kind == "f":
        index = ops.cast(index, INT64)
    return ops.one_hot(index, known_integer(node, 1, "depth"), node.integer("axis", -1), node[2])


@converts("Trilu")
def _trilu(node: OnnxNode) -> Tensor:
    diagonal = known_integer(node, 1, "diagonal") if node.given(1) else 0
    return (ops.triu if node.flag("upper", True) else ops.tril)(node[0], diagonal)


@converts("NonZero")
def _non_zero(node: OnnxNode) -> Array:
    found = np.nonzero(np.atleast_1d(_selector(node, 0)))
    return np.array(found, INT64)


@converts("Compress")
def _compress(node: OnnxNode) -> Tensor:
    x = node[0] if node.has("axis") else ops.reshape(node[0], (-1,))
    axis, kept = node.axis(x.ndim, 0), np.flatnonzero(_selector(node, 1))
    return ops.gather(x, kept[kept < x.shape[axis]], axis)


def _selector(node: OnnxNode, position: int) -> Array:
    """An input whose values decide the size of the result."""
    operand = node.operand(position)
    if not node.around.building.is_known(operand):
        raise Error(
            "the size of its result depends on the data, and a plan is fixed at compile time."
            f" Use a mask in its place, or make its input a constant{node.how_to_fix(operand)}"
        )
    return node.known(position, "input")


@converts("ReverseSequence")
def _reverse_sequence(node: OnnxNode) -> Tensor:
    x, lengths = node.first(2)
    batch, time = node.integer("batch_axis", 1), node.integer("time_axis", 0)
    if {batch, time} != {0, 1} or x.ndim < 2 or lengths.shape != (x.shape[batch],):
        raise Error(
            f"batch_axis and time_axis must be the first two of {x.shape}, and sequence_lens"
            f" {lengths.shape} needs an entry for each sample"
        )
    ends = ops.reshape(lengths, [-1 if axis == batch else 1 for axis in range(x.ndim)])
    steps = np.arange(x.shape[time], dtype=lengths.dtype).reshape(-1, *[1] * (x.ndim - 1 - time))
    sources = ops.where(ends > steps, ends - (steps + 1), steps)
    return ops.gather_elements(x, ops.broadcast_to(sources, x.shape), time)
