"""Top-k, the positions of extremes, and running totals."""

from __future__ import annotations

import math

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, DType
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import floats, numbers
from tilesim.formats.onnx.table.gathers import known_integer
from tilesim.formats.onnx.writer import UINT64, Writer, common
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.reductions.cumulative import Cumulative
from tilesim.ops.reductions.extremes import ArgExtreme, TopK


def _wide(dtype: DType) -> DType:
    return FLOAT if dtype.kind == "f" else common(dtype)


def _comparable(w: Writer, x: str, dtype: DType) -> str:
    """Adding 2^63 puts uint64 in the order of int64."""
    if dtype == UINT64:
        x = w.node("Add", x, w.constant(2**63, UINT64))
    return w.cast(x, dtype, _wide(dtype))


@converts("ArgMax", "ArgMin")
def _position(node: OnnxNode) -> Tensor:
    x, function = node[0], ops.argmax if node.op_type == "ArgMax" else ops.argmin
    return function(
        x, node.axis(x.ndim, 0), node.flag("keepdims", True), node.flag("select_last_index")
    )


@exports(ArgExtreme)
def _write_position(w: Writer, op: ArgExtreme, node: Node, xs: list[str]) -> None:
    x, op_type = _comparable(w, xs[0], node.inputs[0].dtype), "ArgMax" if op.largest else "ArgMin"
    w.node(op_type, x, axis=op.axis, keepdims=int(op.keepdims), select_last_index=int(op.last))


@converts("TopK")
def _top_k(node: OnnxNode) -> tuple[Tensor, Tensor]:
    count = node.integer("k") if node.opset < 10 else known_integer(node, 1, "k")
    node.flag("sorted")  # a sorted result serves either way
    return ops.top_k(node[0], count, node.axis(node[0].ndim, -1), node.flag("largest", True))


@exports(TopK)
def _write_top_k(w: Writer, op: TopK, node: Node, xs: list[str]) -> None:
    if op.count:
        x, positions = _comparable(w, xs[0], node.inputs[0].dtype), w.fresh("positions")
        w.node("TopK", x, w.constant([op.count]), axis=op.axis, largest=int(op.largest))
        w.graph.node[-1].output.append(positions)
    else:  # which ONNX does not allow
        positions = w.filled(0, *node.outputs[1].spec)
    w.give(w.node("GatherElements", xs[0], positions, axis=op.axis), positions)


@converts("Hardmax")
def _hardmax(node: OnnxNode) -> Tensor:
    x = floats(node[0])
    if node.opset >= 13:
        return ops.hardmax(x, node.axis(x.ndim, -1))
    axis = node.axis(x.ndim, 1)  # the axes from it on count as one
    return ops.reshape(
        ops.hardmax(ops.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))), x.shape
    )


@restores("cumulative")
def _cumulative(x: Tensor, multiplies: bool, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    """Unlike `ops.cumsum`, it keeps an integer's dtype."""
    axis = limits.checked_axis(axis, x.ndim, "the axis")
    return Cumulative(multiplies, axis, exclusive, reverse)(numbers(x))


@converts("CumSum", "CumProd")
def _running_total(node: OnnxNode) -> Tensor:
    multiplies, axis = node.op_type == "CumProd", known_integer(node, 1, "axis")
    return _cumulative(node[0], multiplies, axis, node.flag("exclusive"), node.flag("reverse"))


@exports(Cumulative)
def _write_running_total(w: Writer, op: Cumulative, node: Node, xs: list[str]) -> Entry:
    shape, dtype = node.inputs[0].spec
    x = w.cast(xs[0], dtype, _wide(dtype))
    if op.multiplies:
        y = _running_product(w, op, x, shape[op.axis], _wide(dtype))
    else:
        y = w.node(
            "CumSum", x, w.constant(op.axis), exclusive=int(op.exclusive), reverse=int(op.reverse)
        )
    w.give(w.cast(y, _wide(dtype), dtype))
    order = {"exclusive": op.exclusive, "reverse": op.reverse}
    return "cumulative", {"multiplies": op.multiplies, "axis": op.axis, **order}


def _running_product(w: Writer, op: Cumulative, x: str, length: int, dtype: DType) -> str:
    """The saved opset has no CumProd, so each round doubles how far back a product reaches."""

    def shifted(x: str, by: int) -> str:
        pads, start = ([0, by], by) if op.reverse else ([by, 0], 0)
        axes = w.constant([op.axis])
        padded = w.node("Pad", x, w.constant(pads), w.constant(1, dtype), axes)
        return w.node("Slice", padded, w.constant([start]), w.constant([start + length]), axes)

    if op.exclusive:
        x = shifted(x, 1)
    for level in range(max(length - 1, 0).bit_length()):
        x = w.node("Mul", x, shifted(x, 2**level))
    return x
