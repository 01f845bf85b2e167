"""Convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilesim import limits, ops
from tilesim.dtypes import HALF
from tilesim.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    floats,
)
from tilesim.formats.onnx.writer import Writer, flat_pads
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.windows.convolution import Conv
from tilesim.ops.windows.pooling import Pool
from tilesim.ops.windows.problem import Window


def _window(node: OnnxNode, kernel: Sequence[int], pools: bool = False) -> dict[str, Any]:
    """The keywords that `ops.conv` and the pools share."""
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
    rule = node.choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    if rule != "NOTSET" and any(pads):
        raise Error(f"it has both auto_pad {rule} and pads {pads}; ONNX allows one of them")
    padding, same = list(zip(pads, pads[rank:])), rule.startswith("SAME")
    if same:
        for axis, (size, taps, stride, gap) in enumerate(
            zip(shape[2:], kernel, strides, dilations)
        ):
            total = max((size - 1) // stride * stride + (taps - 1) * gap + 1 - size, 0)
            before = (total + (rule == "SAME_LOWER")) // 2
            padding[axis] = before, total - before
    keywords = {"strides": strides, "padding": padding, "dilations": dilations}
    return {**keywords, "ceil_mode": node.flag("ceil_mode") and not same} if pools else keywords


def _sliding(windows: Sequence[Window]) -> tuple[dict[str, Any], list[tuple[int, int]]]:
    """The keywords that ONNX and the ops spell alike, and the padding."""
    steps = {"strides": [x.stride for x in windows], "dilations": [x.dilation for x in windows]}
    return steps, [(x.before, x.after) for x in windows]


@converts("Conv")
def _conv(node: OnnxNode) -> Tensor:
    x, weight, bias = node[0], node[1], node.optional(2)
    kernel = list(weight.shape[2:])
    if (declared := node.ints("kernel_shape", kernel)) != kernel:
        raise Error(f"kernel_shape {declared} is not that of {weight.name!r} {weight.shape}")
    return ops.conv(x, weight, bias, groups=node.integer("group", 1), **_window(node, kernel))


@exports(Conv)
def _write_conv(w: Writer, op: Conv, node: Node, xs: list[str]) -> Entry:
    steps, padding = _sliding(op.windows)
    w.node("Conv", *xs, group=op.groups, pads=flat_pads(padding), **steps)
    return "conv", {"groups": op.groups, "padding": padding, **steps}


def _pool(node: OnnxNode, pool: Callable[..., Tensor], x: Tensor) -> Tensor:
    kernel = node.ints("kernel_shape")
    window = {"kernel": kernel, **_window(node, kernel, pools=True)}
    if x.ndim <= 4:
        return pool(x, **window)
    # A box's maximum or mean can be taken one axis at a time.
    rounds_up = window.pop("ceil_mode")
    for axis in range(2, x.ndim):
        outer, inner = x.shape[:axis], x.shape[axis + 1 :]
        lines = ops.reshape(x, (1, math.prod(outer), x.shape[axis], math.prod(inner)))
        along = {key: [each[axis - 2], int(key != "padding")] for key, each in window.items()}
        pooled = pool(lines, ceil_mode=rounds_up, **along)
        x = ops.reshape(pooled, (*outer, pooled.shape[2], *inner))
    return x


@converts("MaxPool")
def _max_pool(node: OnnxNode) -> Tensor:
    x = node[0]
    node.flag("storage_order")  # it orders only the indices, an output that is refused
    exact = ops.cast(x, HALF) if x.dtype.itemsize == 1 else x  # the pools take only floats
    return ops.cast(_pool(node, ops.max_pool, exact), x.dtype)


@converts("AveragePool")
def _average_pool(node: OnnxNode) -> Tensor:
    x, counted = node[0], node.flag("count_include_pad")
    if x.ndim > 4 and counted and node.flag("ceil_mode"):
        raise Error(
            "ceil_mode with count_include_pad is not supported beyond 2-D,"
            " where ONNX's test data and ONNX Runtime disagree on it"
        )
    return _pool(node, functools.partial(ops.average_pool, count_padding=counted), x)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode) -> Tensor:
    x, reduce = floats(node[0]), ops.max if node.op_type == "GlobalMaxPool" else ops.mean
    return reduce(x, range(2, x.ndim), True) if x.ndim > 2 else x


@exports(Pool)
def _write_pool(w: Writer, op: Pool, node: Node, xs: list[str]) -> Entry:
    (_, channels, *_), dtype = node.inputs[0].spec
    (steps, padding), kernel = _sliding(op.windows), [x.kernel for x in op.windows]
    if op.kind == "sum":
        ones = w.filled(1, (channels, 1, *kernel), dtype)
        w.node("Conv", *xs, ones, group=max(channels, 1), pads=flat_pads(padding), **steps)
    elif all(max(x.before, x.after) < (x.kernel if x.dilation == 1 else 1) for x in op.windows):
        w.node("MaxPool", *xs, kernel_shape=kernel, pads=flat_pads(padding), **steps)
    else:  # a window may hold only padding, which MaxPool does not define
        pads = w.constant(flat_pads([(0, 0), (0, 0), *padding]))
        padded = w.node("Pad", *xs, pads, w.constant(-np.inf, dtype))
        w.node("MaxPool", padded, kernel_shape=kernel, **steps)
    return op.name, {"kernel": kernel, "padding": padding, **steps}


@restores("sum_pool")
def _sum_pool(x: Tensor, **window: Any) -> Tensor:
    """No function makes this op alone, so a max pool in a spare graph checks its windows."""
    spare = Graph()
    ops.max_pool(spare.input("x", *x.spec), **window)
    checked = spare.nodes[0].op
    assert isinstance(checked, Pool)
    return Pool("sum", checked.windows)(x)
