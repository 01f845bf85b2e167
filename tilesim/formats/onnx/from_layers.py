"""Converters of a network's layers: products, windows and normalisations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from tilesim import limits, ops
from tilesim.dtypes import FLOAT, HALF
from tilesim.errors import Error
from tilesim.formats.onnx import values
from tilesim.formats.onnx.from_arithmetic import floats, widened
from tilesim.formats.onnx.node import OnnxNode, converts
from tilesim.formats.onnx.values import Constant, Value, apply, cast
from tilesim.graph.tensor import Tensor


@converts("MatMul")
def _matmul(node: OnnxNode) -> Value:
    return values.matmul(node[0], node[1])


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else apply("multiply", floats(x), factor)


def _fitting(x: Value, role: str, shape: Sequence[int]) -> Value:
    """An operand that broadcasts to `shape`, and never the other way."""
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
        raise Error(f"{role} {x.name!r} {x.shape} does not broadcast to {shape}")
    return x


@converts("Gemm")
def _gemm(node: OnnxNode) -> Value:
    a, b = node[0], node[1]
    if b.ndim != 2 or not a.ndim or (a.ndim != 2 and node.opset < 29):
        raise Error(f"A {a.shape} and B {b.shape} must be matrices")
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        # A weight then keeps its name and shape, and is transposed by a view.
        a, b = values.tensor(a), values.tensor(b)
    if node.flag("transA") and a.ndim > 1:
        a = values.transpose(a, [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])
    if node.flag("transB"):
        b = values.transpose(b, None)
    y = _scaled(values.matmul(a, b), node.number("alpha", 1))
    c, beta = node.optional(2), node.number("beta", 1)
    return y if c is None or not beta else apply("add", y, _scaled(_fitting(c, "C", y.shape), beta))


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


@converts("Conv")
def _conv(node: OnnxNode) -> Value:
    x, weight, bias = node.tensor(0), node.tensor(1), node.optional(2)
    kernel = list(weight.shape[2:])
    if (declared := node.ints("kernel_shape", kernel)) != kernel:
        raise Error(f"kernel_shape {declared} is not that of {weight.name!r} {weight.shape}")
    offsets = None if bias is None else values.tensor(bias)
    return ops.conv(x, weight, offsets, groups=node.integer("group", 1), **_window(node, kernel))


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
def _max_pool(node: OnnxNode) -> Value:
    x = node.tensor(0)
    node.flag("storage_order")  # it orders only the indices, an output that is refused
    exact = ops.cast(x, HALF) if x.dtype.itemsize == 1 else x  # the pools take only floats
    return ops.cast(_pool(node, ops.max_pool, exact), x.dtype)


@converts("AveragePool")
def _average_pool(node: OnnxNode) -> Value:
    x, counted = node.tensor(0), node.flag("count_include_pad")
    if x.ndim > 4 and counted and node.flag("ceil_mode"):
        raise Error(
            "ceil_mode with count_include_pad is not supported beyond 2-D,"
            " where ONNX's test data and ONNX Runtime disagree on it"
        )
    return _pool(node, functools.partial(ops.average_pool, count_padding=counted), x)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode) -> Value:
    kind = "max" if node.op_type == "GlobalMaxPool" else "mean"
    return values.reduce(kind, floats(node[0]), tuple(range(2, node[0].ndim)), True)


@converts("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode) -> Value:
    # The log of a sum near 1 would lose all its digits in float16.
    x = floats(node[0]) if node.op_type == "Softmax" else widened(node[0])
    # Before opset 13, the axes from `axis` on count as one.
    axes = (node.axis(x.ndim, -1),) if node.opset >= 13 else (*range(node.axis(x.ndim, 1), x.ndim),)
    if not x.size:
        return node[0]
    if node.op_type == "Softmax" and isinstance(x, Tensor):
        return ops.softmax(x, axes)
    shifted = apply("subtract", x, values.reduce("max", x, axes, True))
    powers = apply("exp", shifted)
    total = values.reduce("sum", powers, axes, True)
    if node.op_type == "Softmax":
        return apply("divide", powers, total)
    return cast(apply("subtract", shifted, apply("log", total)), node[0].dtype)


@converts("LayerNormalization")
def _layer_normalization(node: OnnxNode) -> list[Value]:
    """As `ops.layer_norm`, which does not give the statistics."""
    x, axes = floats(node[0]), tuple(range(node.axis(node[0].ndim, -1), node[0].ndim))
    if (stash := node.integer("stash_type", 1)) != onnx.TensorProto.FLOAT:
        raise Error(f"attribute 'stash_type' is {stash}; only 1, float32, is supported")
    wide = cast(x, FLOAT)
    mean = values.reduce("mean", wide, axes, True)
    centred = apply("subtract", wide, mean)
    variance = values.reduce("mean", apply("square", centred), axes, True)
    deviation = apply("sqrt", apply("add", variance, node.number("epsilon", 1e-5)))
    y = cast(apply("divide", centred, deviation), x.dtype)
    scale, bias = _fitting(node[1], "scale", x.shape), node.optional(2)
    if bias is None:
        y = apply("multiply", y, scale)
    else:
        y = apply("multiply_add", y, scale, _fitting(bias, "bias", x.shape))
    if node.wants(2):
        return [y, mean, apply("divide", values.filled(deviation, 1), deviation)]
    return [y, mean]


@converts("BatchNormalization")
def _batch_normalization(node: OnnxNode) -> Value:
    if node.flag("training_mode") or any(node.outputs[1:]):
        raise Error("training_mode, and the outputs that go with it, are not supported")
    node.number("momentum", 0)  # it bears only on training
    given = [node[position] for position in range(1, 5)]
    known: list[Any] = values.foldable(given, node[1].size)
    scale, bias, mean, variance = known or map(values.tensor, given)
    return ops.batch_norm(node.tensor(0), scale, bias, mean, variance, node.number("epsilon", 1e-5))


@converts("Dropout")
def _dropout(node: OnnxNode) -> list[Value]:
    x, ratio = node[0], node.optional(1)
    # These bear only on training.
    node.number("ratio", 0)
    node.integer("seed", 0)
    training = node.optional(2) is not None and node.known(2, "training_mode").any()
    if training and (ratio is None or node.known(1, "ratio").any()):
        raise Error("training_mode is not supported; export the model for inference")
    kept = np.ones((), bool if node.opset >= 10 else x.dtype)
    return [x, Constant(node.graph, np.broadcast_to(kept, x.shape))]
