"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, HALF
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.graph_writer import write_expansion
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    floats,
)
from tilesim.formats.onnx.writer import Writer, flat_pads
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.windows.convolution import BiasedConv, Conv, VolumeConv
from tilesim.ops.windows.pools import AveragePool, Pool
from tilesim.ops.windows.window import Window


def read_steps(node: OnnxNode, kernel: Sequence[int]) -> dict[str, Any]:
    """The strides, the dilations and the explicit padding, as the ops take them."""
    shape = node[0].shape
    if (rank := len(shape) - 2) < 1:
        raise Error(f"its input has shape {shape}, with no spatial axis")
    strides, dilations = (
        limits.integers(node.ints(name, [1] * rank), name, 1) for name in ("strides", "dilations")
    )
    pads = node.ints("pads", [0] * 2 * rank)
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise Error(
            f"kernel {list(kernel)}, strides {strides}, dilations {dilations} and pads {pads}"
            f" must all suit the {rank} spatial axes of {shape}"
        )
    return {"strides": strides, "padding": list(zip(pads, pads[rank:])), "dilations": dilations}


def padding_rule(node: OnnxNode, steps: dict[str, Any]) -> str:
    rule = node.choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    if rule != "NOTSET" and any(pads := flat_pads(steps["padding"])):
        raise Error(f"it has both auto_pad {rule} and pads {pads}; ONNX allows one of them")
    return rule


def read_window(node: OnnxNode, kernel: Sequence[int], pools: bool = False) -> dict[str, Any]:
    """The keywords that `ops.conv` and the pools share."""
    steps = read_steps(node, kernel)
    rule = padding_rule(node, steps)
    if same := rule.startswith("SAME"):
        axes = zip(node[0].shape[2:], kernel, steps["strides"], steps["dilations"])
        for axis, (size, taps, stride, gap) in enumerate(axes):
            total = max((size - 1) // stride * stride + (taps - 1) * gap + 1 - size, 0)
            before = (total + (rule == "SAME_LOWER")) // 2
            steps["padding"][axis] = before, total - before
    return {**steps, "ceil_mode": node.flag("ceil_mode") and not same} if pools else steps


def _sliding(windows: Sequence[Window]) -> tuple[dict[str, Any], list[tuple[int, int]]]:
    """The keywords that ONNX and the ops spell alike, and the padding."""
    steps = {"strides": [x.stride for x in windows], "dilations": [x.dilation for x in windows]}
    return steps, [(x.before, x.after) for x in windows]


def kernel_of(node: OnnxNode, position: int = 1) -> list[int]:
    weight = node[position]
    kernel = list(weight.shape[2:])
    if (declared := node.ints("kernel_shape", kernel)) != kernel:
        raise Error(f"kernel_shape {declared} is not that of {weight.name!r} {weight.shape}")
    return kernel


@converts("Conv")
def _conv(node: OnnxNode) -> Tensor:
    window = read_window(node, kernel_of(node))
    return ops.conv(node[0], node[1], node.optional(2), groups=node.integer("group", 1), **window)


@exports(Conv, BiasedConv, VolumeConv)
def _write_conv(w: Writer, op: Conv | BiasedConv | VolumeConv, node: Node, xs: list[str]) -> Entry:
    steps, padding = _sliding(op.windows)
    result = node.outputs[0].dtype
    operands = [w.cast(x, tensor.dtype, result) for x, tensor in zip(xs, node.inputs)]
    w.node("Conv", *operands, group=op.groups, pads=flat_pads(padding), **steps)
    return "conv", {"groups": op.groups, "padding": padding, **steps}


def pool_window(node: OnnxNode) -> dict[str, Any]:
    kernel = node.ints("kernel_shape")
    return {"kernel": kernel, **read_window(node, kernel, pools=True)}


@converts("MaxPool")
def _max_pool(node: OnnxNode) -> list[Tensor]:
    x, by_column, window = node[0], node.flag("storage_order"), pool_window(node)
    exact = ops.cast(x, HALF) if x.dtype.itemsize == 1 else x  # the pools take only floats
    if not node.wants(1):
        return [ops.cast(ops.max_pool(exact, **window), x.dtype)]
    y, indices = ops.max_pool_with_indices(exact, column_major=by_column, **window)
    return [ops.cast(y, x.dtype), indices]


@converts("AveragePool")
def _average_pool(node: OnnxNode) -> Tensor:
    x, counted = node[0], node.flag("count_include_pad")
    if x.ndim > 4 and counted and node.flag("ceil_mode"):
        raise Error(
            "ceil_mode with count_include_pad is not supported beyond 2-D,"
            " where ONNX's test data and ONNX Runtime disagree on it"
        )
    return ops.average_pool(x, count_padding=counted, **pool_window(node))


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode) -> Tensor:
    x, reduce = floats(node[0]), ops.max if node.op_type == "GlobalMaxPool" else ops.mean
    return reduce(x, range(2, x.ndim), True) if x.ndim > 2 else x


@exports(Pool)
def _write_pool(w: Writer, op: Pool, node: Node, xs: list[str]) -> Entry:
    (_, channels, *_), dtype = node.inputs[0].spec
    (steps, padding), kernel = _sliding(op.windows), [x.kernel for x in op.windows]
    if op.kind == "sum":
        x, ones = w.cast(xs[0], dtype, FLOAT), w.filled(1, (channels, 1, *kernel), FLOAT)
        w.node("Conv", x, ones, group=max(channels, 1), pads=flat_pads(padding), **steps)
    elif all(max(x.before, x.after) < (x.kernel if x.dilation == 1 else 1) for x in op.windows):
        w.node("MaxPool", *xs, kernel_shape=kernel, pads=flat_pads(padding), **steps)
    else:  # a window may hold only padding, which MaxPool does not define
        pads = w.constant(flat_pads([(0, 0), (0, 0), *padding]))
        padded = w.node("Pad", *xs, pads, w.constant(-np.inf, dtype))
        w.node("MaxPool", padded, kernel_shape=kernel, **steps)
    return f"{op.kind}_pool", {"kernel": kernel, "padding": padding, **steps}


@exports(AveragePool)
def _write_average_pool(w: Writer, op: AveragePool, node: Node, xs: list[str]) -> Entry:
    write_expansion(w, op, node, xs)
    (steps, padding), kernel = _sliding(op.windows), [x.kernel for x in op.windows]
    flags = {"ceil_mode": op.ceil_mode, "count_padding": op.count_padding}
    return "average_pool", {"kernel": kernel, "padding": padding, **steps, **flags}


@restores("sum_pool")
def _sum_pool(x: Tensor, **window: Any) -> Tensor:
    """No function makes this op alone, so a max pool in a spare graph checks its windows."""
    spare = Graph()
    ops.max_pool(spare.input("x", *x.spec), **window)
    checked = spare.nodes[0].op
    assert isinstance(checked, Pool)
    return Pool("sum", checked.windows)(x)
