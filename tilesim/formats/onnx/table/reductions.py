"""Reductions."""

from __future__ import annotations

import math

from tilesim import ops
from tilesim.base.dtypes import FLOAT, HALF, INT64
from tilesim.base.errors import unknown
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    apply,
    filled,
    floats,
    numbers,
    widened,
)
from tilesim.formats.onnx.writer import UINT64, Writer, common
from tilesim.graph.tensor import Node, Tensor
from tilesim.kernels.reductions import span
from tilesim.ops.losses import CrossEntropy
from tilesim.ops.reductions.reduce import EXTREMES, OF_NOTHING, Reduce
from tilesim.ops.views.axes import distinct_axes


def _reduced_axes(node: OnnxNode) -> tuple[tuple[int, ...], bool]:
    """The axes, and whether they are kept."""
    since, rank = 13 if node.op_type == "ReduceSum" else 18, node[0].ndim
    axes = node.known_ints(1, "axes", [], since)
    only_given = node.opset >= since and node.flag("noop_with_empty_axes")
    chosen = distinct_axes("axes", axes if axes or only_given else range(rank), rank)
    return chosen, node.flag("keepdims", True)


def reduced(kind: str, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """A reduction of `tilesim.ops` by its name, in the dtype of `x`."""
    if not axes:
        return x
    if kind == "mean" and x.dtype.kind != "f":
        count = math.prod(x.shape[axis] for axis in axes)
        return ops.cast(apply("divide", ops.sum(x, axes, keepdims), count), x.dtype)
    return ops.cast(getattr(ops, kind)(x, axes, keepdims), x.dtype)


@converts("ReduceSum", "ReduceMean")
def _reduce_sum(node: OnnxNode) -> Tensor:
    kind = "sum" if node.op_type == "ReduceSum" else "mean"
    return reduced(kind, numbers(node[0]), *_reduced_axes(node))


@converts("ReduceSumSquare")
def _reduce_sum_square(node: OnnxNode) -> Tensor:
    """Small squares would vanish in float16, although their sum does not."""
    x = numbers(node[0])
    squares = apply("square", x, gives=FLOAT if x.dtype == HALF else None)
    return ops.cast(reduced("sum", squares, *_reduced_axes(node)), x.dtype)


@converts("ReduceL2")
def _reduce_l2(node: OnnxNode) -> Tensor:
    total = reduced("sum", apply("square", widened(node[0])), *_reduced_axes(node))
    return ops.cast(ops.sqrt(total), node[0].dtype)


@converts("ReduceL1")
def _reduce_l1(node: OnnxNode) -> Tensor:
    return reduced("sum", apply("abs", numbers(node[0])), *_reduced_axes(node))


@converts("ReduceLogSum")
def _reduce_log_sum(node: OnnxNode) -> Tensor:
    total = reduced("sum", ops.cast(numbers(node[0]), FLOAT), *_reduced_axes(node))
    return ops.cast(ops.log(total), node[0].dtype)


@converts("ReduceLogSumExp")
def _reduce_log_sum_exp(node: OnnxNode) -> Tensor:
    x = numbers(node[0])
    wide = x if x.dtype.kind == "f" else ops.cast(x, FLOAT)
    return ops.cast(ops.logsumexp(wide, *_reduced_axes(node)), x.dtype)


@converts("ReduceMax", "ReduceMin")
def _reduce_extreme(node: OnnxNode) -> Tensor:
    """Of nothing, it is the value that any other would beat."""
    x, (axes, keepdims), largest = node[0], _reduced_axes(node), node.op_type == "ReduceMax"
    if all(x.shape[axis] for axis in axes):
        return reduced("max" if largest else "min", x, axes, keepdims)
    lowest, highest = span(x.dtype)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    return filled(x, lowest if largest else highest, shape)


@converts("ReduceProd")
def _reduce_prod(node: OnnxNode) -> Tensor:
    return reduced("prod", numbers(node[0]), *_reduced_axes(node))


@exports(Reduce)
def _write_reduction(w: Writer, op: Reduce, node: Node, xs: list[str]) -> Entry:
    (x,) = xs
    dtype, result = node.inputs[0].dtype, node.outputs[0].dtype
    wide = common(result)
    # Adding 2^63 puts uint64 in the order of int64, and adding it again undoes that.
    shift = w.constant(2**63, UINT64) if op.kind in EXTREMES and dtype == UINT64 else None
    x = w.cast(w.node("Add", x, shift) if shift else x, dtype, wide)
    if op.squares:
        x = w.node("Mul", x, x)
    if op.axes:
        op_type = f"Reduce{op.kind.title()}"
        y = w.node(op_type, x, w.constant(op.axes), keepdims=int(op.keepdims))
    else:
        y = w.node("Identity", x)
    y = w.cast(y, wide, result)
    if shift:
        w.node("Add", y, shift)
    keywords = {"axis": op.axes, "keepdims": op.keepdims}
    if op.wide or op.squares:
        return "reduce", {"kind": op.kind, "wide": op.wide, "squares": op.squares, **keywords}
    return op.kind, keywords


@restores("reduce")
def _restore_reduction(
    x: Tensor, kind: str, axis: list[int], keepdims: bool, wide: bool, squares: bool
) -> Tensor:
    """Gradients hold forms of reductions that no function of `ops` makes."""
    if kind not in OF_NOTHING:
        raise unknown("reduction", kind, OF_NOTHING)
    axes = distinct_axes(kind, axis, x.ndim)
    return Reduce(kind, axes, bool(keepdims), bool(wide), bool(squares))(floats(x))


@exports(CrossEntropy)
def _write_cross_entropy(w: Writer, op: CrossEntropy, node: Node, xs: list[str]) -> None:
    logits, labels = node.inputs
    logarithms = w.node("LogSoftmax", w.cast(xs[0], logits.dtype, FLOAT), axis=-1)
    index = w.node("Unsqueeze", w.cast(xs[1], labels.dtype, INT64), w.constant([-1]))
    picked = w.node("GatherElements", logarithms, index, axis=-1)
    w.node("Neg", w.node("ReduceMean", picked, keepdims=0))
