"""Transposed convolution, unpooling, and the other windows that are composites."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilesim import ops
from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.graph_writer import write_expansion
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import filled, floats
from tilesim.formats.onnx.table.windows import kernel_of, padding_rule, pool_window, read_steps
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import stand_ins
from tilesim.ops.normalization.norms import checked_order, raised, rooted
from tilesim.ops.windows.arguments import checked_windows
from tilesim.ops.windows.backward import ConvWeightGradient
from tilesim.ops.windows.derived_pools import LpPool, MaxPoolWithIndices
from tilesim.ops.windows.transposed import ConvTranspose
from tilesim.ops.windows.volumes import VolumePool, sliding
from tilesim.ops.windows.window import Window


def _spread_sizes(shape: Sequence[int], kernel: Sequence[int], steps: dict[str, Any]) -> list[int]:
    """How far the inputs' windows reach, before any padding is cut."""
    axes = zip(shape[2:], kernel, steps["strides"], steps["dilations"])
    return [(size - 1) * stride + (taps - 1) * gap + 1 for size, taps, stride, gap in axes]


@converts("ConvTranspose")
def _conv_transpose(node: OnnxNode) -> Tensor:
    x, kernel = node[0], kernel_of(node)
    steps, rank = read_steps(node, kernel), len(kernel)
    rule, extras = padding_rule(node, steps), node.ints("output_padding", [0] * rank)
    wanted = node.ints("output_shape", None)
    if len(extras) != rank or (wanted is not None and len(wanted) not in (rank, rank + 2)):
        raise Error(f"output_padding {extras} and output_shape {wanted} must suit {x.shape}")
    sizes = [size + extra for size, extra in zip(_spread_sizes(x.shape, kernel, steps), extras)]
    if wanted is None and rule.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(x.shape[2:], steps["strides"])]
    if wanted is not None:
        for axis, (size, outputs) in enumerate(zip(sizes, wanted[-rank:])):
            cut = max(size - outputs, 0)
            before = cut // 2 if rule == "SAME_UPPER" else cut - cut // 2
            steps["padding"][axis] = before, cut - before
            extras[axis] += max(outputs - size, 0)
    groups = node.integer("group", 1)
    return ops.conv_transpose(
        x, node[1], node.optional(2), groups=groups, output_padding=extras, **steps
    )


@exports(ConvTranspose)
def _write_conv_transpose(w: Writer, op: ConvTranspose, node: Node, xs: list[str]) -> Entry:
    write_expansion(w, replace(op, rearranges=False), node, xs)
    steps = {
        "strides": [spread.stride for spread in op.spreads],
        "dilations": [spread.dilation for spread in op.spreads],
    }
    sizes = _spread_sizes(node.inputs[0].shape, node.inputs[1].shape[2:], steps)
    beyond = [spread.start + spread.outputs - size for spread, size in zip(op.spreads, sizes)]
    padding = [(spread.start, max(-extra, 0)) for spread, extra in zip(op.spreads, beyond)]
    ends = {"padding": padding, "output_padding": [max(extra, 0) for extra in beyond]}
    builder = "conv_input_gradient" if op.rearranges else "conv_transpose"
    return builder, {"groups": op.groups, **steps, **ends}


@restores("conv_input_gradient")
def _restore_input_gradient(grad: Tensor, weight: Tensor, **keywords: Any) -> Tensor:
    spare_grad, spare_weight = stand_ins([grad, weight])
    node = ops.conv_transpose(spare_grad, spare_weight, **keywords).producer
    assert node is not None and isinstance(node.op, ConvTranspose)
    return replace(node.op, rearranges=True)(grad, weight)


@converts("LpPool")
def _lp_pool(node: OnnxNode) -> Tensor:
    return ops.lp_pool(node[0], p=node.integer("p", 2), **pool_window(node))


@converts("GlobalLpPool")
def _global_lp_pool(node: OnnxNode) -> Tensor:
    x, p = floats(node[0]), checked_order("GlobalLpPool", node.integer("p", 2))
    return ops.cast(rooted(ops.sum(raised(x, p), range(2, x.ndim), True), p), x.dtype)


@converts("MaxUnpool")
def _max_unpool(node: OnnxNode) -> Tensor:
    x, index = node.first(2)
    if index.shape != x.shape:
        raise Error(f"its indices {index.name!r} {index.shape} must have the shape {x.shape}")
    kernel = node.ints("kernel_shape")
    steps = read_steps(node, kernel)
    spread = zip(_spread_sizes(x.shape, kernel, steps), steps["padding"])
    sizes = [*x.shape[:2], *(size - sum(cut) for size, cut in spread)]
    shape = limits.checked_shape(node.known_ints(2, "output_shape", sizes), "its output")
    zeros, index, x = (ops.reshape(each, [-1]) for each in (filled(x, 0, shape), index, x))
    return ops.reshape(ops.scatter_elements(zeros, index, x), shape)


def _pool_keywords(windows: Sequence[Window]) -> dict[str, Any]:
    return {"kernel": [window.kernel for window in windows], **sliding(windows)}


@exports(LpPool)
def _write_lp_pool(w: Writer, op: LpPool, node: Node, xs: list[str]) -> Entry:
    write_expansion(w, op, node, xs)
    return "lp_pool", {**_pool_keywords(op.windows), "p": op.p}


@exports(MaxPoolWithIndices)
def _write_indices(w: Writer, op: MaxPoolWithIndices, node: Node, xs: list[str]) -> Entry:
    write_expansion(w, op, node, xs)
    return "max_pool_with_indices", {**_pool_keywords(op.windows), "column_major": op.column_major}


@exports(VolumePool)
def _write_volume_pool(w: Writer, op: VolumePool, node: Node, xs: list[str]) -> Entry:
    write_expansion(w, op, node, xs)
    builder = "max_pool" if op.pool is ops.max_pool else "average_pool"
    return builder, {**_pool_keywords(op.windows), **dict(op.flags)}


@exports(ConvWeightGradient)
def _write_weight_gradient(w: Writer, op: ConvWeightGradient, node: Node, xs: list[str]) -> Entry:
    """Without its remaps, which only Graphcore's runtime knows."""
    write_expansion(w, replace(op, rearranges=False), node, xs)
    return "conv_weight_gradient", {**_pool_keywords(op.windows), "groups": op.groups}


@restores("conv_weight_gradient")
def _restore_weight_gradient(x: Tensor, grad: Tensor, groups: int, **keywords: Any) -> Tensor:
    windows = checked_windows("conv_weight_gradient", x, **keywords)
    op = ConvWeightGradient(ops.conv, windows, limits.integer(groups, "groups", 1))
    op.expanded(stand_ins([x, grad]))  # the ops that it is made of check the shapes
    return op(x, grad)
