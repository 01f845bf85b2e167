"""Quantised models, and products of integers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import FLOAT, UINT8, DType
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import MICROSOFT, Entry, converts, exports
from tilesim.formats.onnx.formulas import writes
from tilesim.formats.onnx.graph_writer import write_expansion
from tilesim.formats.onnx.model_files import dtype_of
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import apply, fitting, widened
from tilesim.formats.onnx.table.packed_weights import integers
from tilesim.formats.onnx.table.windows import kernel_of, read_window
from tilesim.formats.onnx.writer import Writer, common
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.quantization.integer_matmul import IntegerMatmul
from tilesim.ops.quantization.products import for_each
from tilesim.ops.quantization.scales import Dequantize, DynamicQuantize, Quantize


def _zero_point(node: OnnxNode, position: int) -> Tensor | int:
    return node[position] if node.given(position) else 0


def _output_dtype(node: OnnxNode) -> DType | None:
    code = node.integer("output_dtype", 0)
    return dtype_of(code) if code else None


@converts("QuantizeLinear")
@converts("QuantizeLinear", domain=MICROSOFT)
def _quantize(node: OnnxNode) -> Tensor:
    x, scale = (each if each.dtype.kind == "f" else ops.cast(each, FLOAT) for each in node.first(2))
    dtype, zero = _output_dtype(node), node.optional(2)
    if zero is not None and dtype not in (None, zero.dtype):
        raise Error(f"attribute 'output_dtype' is {dtype}, but the zero point is {zero.dtype}")
    if dtype is not None and not issubclass(dtype.type, np.integer):
        raise Error(f"quantising to {dtype} is not supported; use integers of 8 or 16 bits")
    node.flag("saturate")  # it bears only on the 8-bit floats
    node.integer("precision", 0)  # a tile divides in float32, the most that it has
    zero_point = np.zeros((), dtype or UINT8) if zero is None else zero
    return ops.quantize(
        x, scale, zero_point, node.integer("axis", 1), node.integer("block_size", 0)
    )


@converts("DequantizeLinear")
@converts("DequantizeLinear", domain=MICROSOFT)
def _dequantize(node: OnnxNode) -> Tensor:
    axis, block_size = node.integer("axis", 1), node.integer("block_size", 0)
    q, scale, zero = integers(node, 0), node[1], integers(node, 2) if node.given(2) else 0
    dtype = node.around.building.on_tiles(_output_dtype(node) or scale.dtype)
    return ops.dequantize(q, scale, zero, axis, block_size, dtype)


def _has_own_node(op: Quantize | Dequantize, node: Node) -> bool:
    """The saved opset has neither blocks nor 16 bits, and mixes no types or shapes."""
    x, scale, zero = node.inputs
    real = x if isinstance(op, Quantize) else node.outputs[0]
    uniform = scale.shape == zero.shape and real.dtype == scale.dtype == FLOAT
    return uniform and not op.block_size and zero.dtype.itemsize == 1


@exports(Quantize)
def _write_quantize(w: Writer, op: Quantize, node: Node, xs: list[str]) -> None:
    if _has_own_node(op, node):
        w.node("QuantizeLinear", *xs, axis=op.axis)
        return
    shape, dtype = node.outputs[0].spec

    def spread(name: str, setting: Tensor) -> str:
        if op.block_size and setting.size != 1:
            blocks = w.constant(np.arange(shape[op.axis]) // op.block_size)
            return w.node("Gather", name, blocks, axis=op.axis)
        return w.node("Reshape", name, w.constant(op.aligned(setting, len(shape))))

    x, scale, zero = (w.cast(name, each.dtype, FLOAT) for name, each in zip(xs, node.inputs))
    steps = w.node("Round", w.node("Div", x, spread(scale, node.inputs[1])))
    level, span = w.node("Add", steps, spread(zero, node.inputs[2])), np.iinfo(dtype)
    w.cast(
        w.node("Clip", level, w.constant(span.min, FLOAT), w.constant(span.max, FLOAT)),
        FLOAT,
        dtype,
    )


@exports(Dequantize)
def _write_dequantize(w: Writer, op: Dequantize, node: Node, xs: list[str]) -> None:
    if _has_own_node(op, node):
        w.node("DequantizeLinear", *xs, axis=op.axis)
    else:
        write_expansion(w, op, node, xs)


writes("dequantize")(lambda w, dtype, xs: w.node("Mul", w.node("Sub", *xs[:2]), xs[2]))


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(node: OnnxNode) -> tuple[Tensor, ...]:
    return ops.dynamic_quantize(node[0])


@exports(DynamicQuantize)
def _write_dynamic_quantize(w: Writer, op: DynamicQuantize, node: Node, xs: list[str]) -> None:
    w.node("DynamicQuantizeLinear", w.cast(xs[0], node.inputs[0].dtype, FLOAT))


@exports(IntegerMatmul)
def _write_integer_matmul(w: Writer, op: IntegerMatmul, node: Node, xs: list[str]) -> Entry:
    dtype = node.outputs[0].dtype
    operands = [w.cast(name, x.dtype, common(dtype)) for name, x in zip(xs, node.inputs)]
    w.cast(w.node("MatMul", *operands), common(dtype), dtype)
    return "matmul", {}


@converts("MatMulInteger")
def _matmul_integer(node: OnnxNode) -> Tensor:
    return ops.matmul_integer(node[0], node[1], _zero_point(node, 2), _zero_point(node, 3))


def _shaped(setting: Tensor, role: str, axis: int, shape: Sequence[int]) -> Tensor:
    """It must broadcast to `shape`, and a vector runs along `axis`."""
    return fitting(for_each(setting, axis), role, shape)


@converts("QLinearMatMul")
def _quantized_matmul(node: OnnxNode) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = node.first(8)
    sums = ops.matmul_integer(a, b, a_zero, b_zero)
    # A vector's product has no axis for the scales of the other operand to skip.
    rows = (*a.shape[:-1], 1) if b.ndim > 1 else ()
    columns = (*b.shape[:-2], 1, b.shape[-1]) if min(a.ndim, b.ndim) > 1 else b.shape[1:][-1:]
    factor = (
        _shaped(widened(a_scale), "a_scale", -2, rows)
        * _shaped(widened(b_scale), "b_scale", -1, columns)
        / _shaped(widened(scale), "y_scale", -2, sums.shape)
    )
    return ops.quantize(sums * factor, 1, zero, axis=-2)


def _rescaled(sums: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None) -> Tensor:
    """Both scales broadcast to the product, as in the Mul that ONNX Runtime fused, in any order."""
    first = _shaped(widened(a_scale), "a_scale", -1, sums.shape)
    second = _shaped(widened(b_scale), "b_scale", -1, sums.shape)
    y = ops.cast(sums * (first * second), a_scale.dtype)
    return y if bias is None else apply("add", y, fitting(bias, "bias", y.shape))


def _require_one_number(setting: Tensor, role: str) -> None:
    if setting.size != 1:
        raise Error(f"{role} {setting.name!r} {setting.shape} must be one number")


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def _matmul_integer_to_float(node: OnnxNode) -> Tensor:
    a, b, a_scale, b_scale = node.first(4)
    if node.given(4) and node[4].ndim == 1:  # by row in MatMulInteger, and by column in its schema
        _require_one_number(node[4], "a_zero_point")
    sums = ops.matmul_integer(a, b, _zero_point(node, 4), _zero_point(node, 5))
    return _rescaled(sums, a_scale, b_scale, node.optional(6))


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def _dynamic_quantize_matmul(node: OnnxNode) -> Tensor:
    a, a_scale, a_zero = ops.dynamic_quantize(node[0])
    sums = ops.matmul_integer(a, node[1], a_zero, _zero_point(node, 3))
    return _rescaled(sums, a_scale, node[2], node.optional(4))


def _convolved(node: OnnxNode, weight: int, x_zero: int, weight_zero: int) -> Tensor:
    """The operands are given by their positions."""
    zeros = _zero_point(node, x_zero), _zero_point(node, weight_zero)
    window = read_window(node, kernel_of(node, weight))
    return ops.conv_integer(
        node[0], node[weight], *zeros, groups=node.integer("group", 1), **window
    )


@converts("ConvInteger")
def _conv_integer(node: OnnxNode) -> Tensor:
    return _convolved(node, weight=1, x_zero=2, weight_zero=3)


@converts("QLinearConv")
def _quantized_conv(node: OnnxNode) -> Tensor:
    x, x_scale, _, _, weight_scale, _, scale, zero = node.first(8)
    sums, channels = _convolved(node, weight=3, x_zero=2, weight_zero=5), 1 - x.ndim
    _require_one_number(x_scale, "x_scale")
    for role, each in (("w_scale", weight_scale), ("y_scale", scale), ("B", node.optional(8))):
        if each is not None and each.size != 1:
            fitting(each, role, sums.shape[1:2])
    if node.given(8):
        sums = apply("add", sums, for_each(node[8], channels))
    factor = for_each(for_each(x_scale, -1) * weight_scale / for_each(scale, -1), channels)
    return ops.quantize(sums * factor, 1, zero)
