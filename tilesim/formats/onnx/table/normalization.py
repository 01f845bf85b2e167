"""Softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from tilesim import ops
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    fitting,
    floats,
    same_dtype,
    widened,
)
from tilesim.graph.tensor import Tensor
from tilesim.ops.normalization.batch import TrackedBatchNorm
from tilesim.ops.normalization.norms import checked_float


@converts("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode) -> Tensor:
    x = floats(node[0])
    # Before opset 13, the axes from `axis` on count as one.
    axes = (node.axis(x.ndim, -1),) if node.opset >= 13 else (*range(node.axis(x.ndim, 1), x.ndim),)
    return ops.softmax(x, axes) if node.op_type == "Softmax" else ops.log_softmax(x, axes)


def statistics(x: Tensor, axes: Sequence[int], epsilon: float) -> list[Tensor]:
    """The mean and the inverse deviation, in float32, which the norms themselves do not give."""
    wide = widened(x)
    mean = ops.mean(wide, axes, True)
    return [mean, 1 / ops.sqrt(ops.mean(ops.square(wide - mean), axes, True) + epsilon)]


@converts("LayerNormalization")
def _layer_normalization(node: OnnxNode) -> list[Tensor]:
    x, axes = floats(node[0]), tuple(range(node.axis(node[0].ndim, -1), node[0].ndim))
    if (stash := node.integer("stash_type", 1)) != onnx.TensorProto.FLOAT:
        raise Error(f"attribute 'stash_type' is {stash}; only 1, float32, is supported")
    scale, bias = fitting(node[1], "scale", x.shape), node.optional(2)
    same_dtype(x, scale)
    if bias is not None:
        same_dtype(x, fitting(bias, "bias", x.shape))
    epsilon = node.number("epsilon", 1e-5)
    y = ops.layer_norm(x, scale, bias, axes, epsilon)
    return [y, *statistics(x, axes, epsilon)] if node.wants(1) or node.wants(2) else [y]


@converts("BatchNormalization")
def _batch_normalization(node: OnnxNode) -> list[Tensor]:
    momentum, epsilon = node.number("momentum", 0.9), node.number("epsilon", 1e-5)
    x, scale, bias, *running = node.first(5)
    if not node.flag("training_mode"):
        if any(node.outputs[1:]):
            raise Error("outputs after the first need training_mode, from opset 14 on")
        return [ops.batch_norm(x, scale, bias, running[0], running[1], epsilon)]
    epsilon = checked_float("batch_norm_training", "epsilon", epsilon)
    y, *of_batch = TrackedBatchNorm(epsilon, momentum).apply(*map(floats, node.first(5)))
    outputs = [y]
    for old, new in zip(running, of_batch):
        outputs.append(ops.cast(old * momentum + new * (1 - momentum), old.dtype))
    return outputs
