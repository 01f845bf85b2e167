"""The normalisations by groups and by norms."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from tilesim import ops
from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import floats, same_dtype, widened
from tilesim.graph.tensor import Tensor


def _epsilon(node: OnnxNode) -> float:
    """Also checks that the statistics are asked for in float32."""
    if (stash := node.integer("stash_type", 1)) != onnx.TensorProto.FLOAT:
        raise Error(f"attribute 'stash_type' is {stash}; only 1, float32, is supported")
    return node.number("epsilon", 1e-5)


@converts("InstanceNormalization")
def _instance_normalization(node: OnnxNode) -> Tensor:
    same_dtype(*node.first(3))
    return ops.instance_norm(node[0], node[1], node[2], node.number("epsilon", 1e-5))


@converts("GroupNormalization")
def _group_normalization(node: OnnxNode) -> Tensor:
    x, *affine = node.first(3)
    same_dtype(x, *affine)
    groups = limits.integer(node.integer("num_groups"), "num_groups", 1)
    if node.opset < 21 and x.ndim > 1:  # the scale and the bias had an entry for each group
        by_group = [ops.reshape(each, (groups, 1)) for each in affine]
        members = groups, x.shape[1] // groups
        affine = [ops.reshape(ops.broadcast_to(each, members), [-1]) for each in by_group]
    return ops.group_norm(x, groups, affine[0], affine[1], _epsilon(node))


def inverse_root_mean_square(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """In float32. The norm itself does not give it."""
    return 1 / ops.sqrt(ops.mean(ops.square(widened(x)), axes, True) + epsilon)


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_normalization(node: OnnxNode) -> list[Tensor]:
    x, scale = node.first(2)
    if x.dtype != scale.dtype:
        x = widened(x)
    axes, epsilon = range(node.axis(x.ndim, -1), x.ndim), _epsilon(node)
    y = ops.cast(ops.rms_norm(x, scale, axes, epsilon), scale.dtype)
    return [y, inverse_root_mean_square(x, axes, epsilon)] if node.wants(1) else [y]


@converts("MeanVarianceNormalization")
def _mean_variance_normalization(node: OnnxNode) -> Tensor:
    """Its epsilon is added to the deviation, and not to the variance."""
    wide, axes = widened(node[0]), node.ints("axes", [0, 2, 3]) or None
    centred = wide - ops.mean(wide, axes, True)
    deviation = ops.sqrt(ops.mean(ops.square(centred), axes, True))
    return ops.cast(centred / (deviation + node.number("epsilon", 1e-9)), node[0].dtype)


@converts("LpNormalization")
def _lp_normalization(node: OnnxNode) -> Tensor:
    return ops.lp_normalize(node[0], node.axis(node[0].ndim, -1), node.integer("p", 2))


@converts("LRN")
def _lrn(node: OnnxNode) -> Tensor:
    numbers = node.number("alpha", 1e-4), node.number("beta", 0.75), node.number("bias", 1)
    return ops.local_response_norm(floats(node[0]), node.integer("size"), *numbers)
