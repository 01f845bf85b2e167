"""Weights of a few bits, which stay packed on the tiles until just before their use."""

from __future__ import annotations

import numpy as np

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import INT32, UINT8, Array
from tilesim.base.errors import Error
from tilesim.formats.graph_builder import Stored
from tilesim.formats.onnx.entries import MICROSOFT, Entry, converts, exports
from tilesim.formats.onnx.graph_builder import FEW_BITS
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import floats, plus, same_dtype
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.ops.quantization.bit_fields import Unpack


def _in_bytes(node: OnnxNode, position: int) -> tuple[Tensor, int]:
    """An input as the tiles hold it, and the bits of an element if its type has fewer than 8."""
    operand = node.operand(position)
    if isinstance(operand, Stored) and operand.spec.dtype.name in FEW_BITS:
        return node.around.building.packed(operand), FEW_BITS[operand.spec.dtype.name]
    return node[position], 8


def _widened(packed: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` elements along the last axis, in a byte each."""
    return (packed if bits == 8 else ops.unpack(packed, bits))[..., :count]


def integers(node: OnnxNode, position: int) -> Tensor:
    """An input that may be a constant of ONNX's types of 2 or 4 bits."""
    (packed, bits), shape = _in_bytes(node, position), node.spec(position).shape
    if bits == 8:
        return packed
    return ops.reshape(_widened(packed, bits, shape[-1] if shape else 1), shape)


def _bits(node: OnnxNode) -> int:
    if (bits := node.integer("bits", 4)) not in (2, 4, 8):
        raise Error(f"attribute 'bits' is {bits}; it must be 2, 4 or 8")
    return bits


def _by_row(x: Tensor, role: str, rows: int, columns: int) -> Tensor:
    """Files have these operands flat, or with an axis for the blocks."""
    if x.size != rows * columns:
        raise Error(
            f"{role} {x.name!r} has shape {x.shape}; the attributes call for {rows:,} rows"
            f" of {columns:,}"
        )
    return ops.reshape(x, (rows, columns))


def _is_in_order(groups: Array | None, block: int) -> bool:
    return groups is not None and np.array_equal(groups, np.arange(groups.size) // block)


@converts("MatMulNBits", domain=MICROSOFT)
def _matmul_n_bits(node: OnnxNode) -> Tensor:
    a, packed, bits = floats(node[0]), node[1], _bits(node)
    depth, columns, block = (
        limits.integer(node.integer(name), f"attribute {name!r}", 1)
        for name in ("K", "N", "block_size")
    )
    node.integer("accuracy_level", 0)  # it allows less accuracy, and asks for none
    node.only("weight_prepacked", 0)
    if packed.dtype != UINT8 or block * bits % 8:
        raise Error(f"B {packed!r} must be uint8, and its blocks of {block} whole bytes")
    same_dtype(a, node[2])
    blocks = ceil_div(depth, block)
    q = _widened(_by_row(packed, "B", columns, blocks * block * bits // 8), bits, depth)
    settings = [_by_row(node[2], "scales", columns, blocks)]
    if node.given(3) and node[3].dtype == UINT8:
        zeros = _by_row(node[3], "zero_points", columns, ceil_div(blocks * bits, 8))
        settings.append(_widened(zeros, bits, blocks))
    elif node.given(3):
        settings.append(_by_row(floats(node[3]), "zero_points", columns, blocks))
    if node.given(4) and not _is_in_order(node.if_known(4), block):
        with node.unfolded():  # or each weight would have a scale of its own in memory
            settings, block = [ops.gather(each, node[4][:depth], 1) for each in settings], 1
    scale, zero, *_ = *settings, 2 ** (bits - 1)
    y = ops.matmul(a, ops.transpose(ops.dequantize(q, scale, zero, 1, block)))
    return plus(y, node.optional(5))


@converts("GatherBlockQuantized", domain=MICROSOFT)
def _gather_block_quantized(node: OnnxNode) -> Tensor:
    """Only the rows that are picked are widened."""
    (table, own_bits), shape, bits = _in_bytes(node, 0), node.spec(0).shape, _bits(node)
    index, scale, block = node[1], node[2], node.integer("block_size", 128)
    axis, blocked = (
        limits.checked_axis(node.integer(name, default), len(shape), f"attribute {name!r}")
        for name, default in (("gather_axis", 0), ("quantize_axis", 1))
    )
    if axis in (blocked, len(shape) - 1):
        raise Error("a gather_axis that is the last axis, or the quantize_axis, is not supported")
    if own_bits < 8:
        bits, count, middle = own_bits, shape[-1], 0
    else:
        count, middle = shape[-1] * 8 // bits, 2 ** (bits - 1)

    def picked(packed: Tensor, count: int) -> Tensor:
        return _widened(ops.gather(packed, index, axis), bits, count)

    zero = picked(_in_bytes(node, 3)[0], scale.shape[-1]) if node.given(3) else middle
    blocked += index.ndim - 1 if blocked > axis else 0
    with node.unfolded():
        scale = ops.gather(scale, index, axis)
    return ops.dequantize(picked(table, count), scale, zero, blocked, block)


@exports(Unpack)
def _write_unpack(w: Writer, op: Unpack, node: Node, xs: list[str]) -> Entry:
    """By division, since the saved opset has no integers of so few bits."""
    (shape, dtype), after, levels = node.outputs[0].spec, op.axis + 1, 2**op.bits
    wide = w.node("Unsqueeze", w.cast(xs[0], dtype, INT32), w.constant([after]))
    worth = np.reshape(levels ** np.arange(op.fields), (-1, *[1] * (len(shape) - after)))
    byte = w.node("Mod", wide, w.constant(256, INT32))
    lowest = w.constant(-levels // 2 if dtype.kind == "i" else 0, INT32)
    raised = w.node("Sub", w.node("Div", byte, w.constant(worth, INT32)), lowest)
    fields = w.node("Add", w.node("Mod", raised, w.constant(levels, INT32)), lowest)
    w.cast(w.node("Reshape", fields, w.constant(shape), allowzero=1), INT32, dtype)
    return "unpack", {"bits": op.bits, "axis": op.axis}
