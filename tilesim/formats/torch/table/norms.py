"""Normalisations, and the running statistics that they keep in training mode."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import FLOAT
from tilesim.formats.torch.call import Call, converts
from tilesim.formats.torch.nodes import RUNNING_MEAN, RUNNING_VARIANCE
from tilesim.graph.tensor import Tensor
from tilesim.ops.normalization.batch import RunningAverage

Optional = Tensor | None


def _last_axes(x: Tensor, shape: Sequence[int]) -> range:
    return range(x.ndim - len(shape), x.ndim)


@converts("layer_norm")
def _layer_norm(
    c: Call,
    x: Tensor,
    shape: Sequence[int],
    scale: Optional = None,
    bias: Optional = None,
    epsilon: float = 1e-5,
    cudnn: bool = True,
) -> Tensor:
    return ops.layer_norm(x, scale, bias, _last_axes(x, shape), epsilon)


@converts("rms_norm")
def _rms_norm(
    c: Call, x: Tensor, shape: Sequence[int], scale: Optional = None, epsilon: float | None = None
) -> Tensor:
    epsilon = float(np.finfo(FLOAT).eps) if epsilon is None else epsilon
    return ops.rms_norm(x, scale, _last_axes(x, shape), epsilon)


@converts("group_norm")
def _group_norm(
    c: Call,
    x: Tensor,
    groups: int,
    scale: Optional = None,
    bias: Optional = None,
    epsilon: float = 1e-5,
    cudnn: bool = True,
) -> Tensor:
    return ops.group_norm(x, groups, scale, bias, epsilon)


@converts("batch_norm", "instance_norm")
def _channel_norm(
    c: Call,
    x: Tensor,
    scale: Optional,
    bias: Optional,
    running_mean: Optional,
    running_variance: Optional,
    uses_own_statistics: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool = True,
) -> Tensor:
    channels = x.shape[1]
    factor = np.ones(channels, FLOAT) if scale is None else scale
    offset = np.zeros(channels, FLOAT) if bias is None else bias
    if not uses_own_statistics:
        return ops.batch_norm(x, factor, offset, running_mean, running_variance, epsilon)
    count = x.size // channels
    if c.name == "batch_norm":
        y, mean, variance = ops.batch_norm_training(x, factor, offset, epsilon)
    else:
        y, count = ops.instance_norm(x, scale, bias, epsilon), count // x.shape[0]
        wide, axes = ops.cast(x, FLOAT), range(2, x.ndim)
        means = ops.mean(wide, axes, keepdims=True)
        mean = ops.mean(means, [0, *axes])
        variance = ops.mean(ops.square(wide - means), [0, *axes])
    unbiased = momentum * count / max(count - 1, 1)
    for place, old, share, new in (
        (RUNNING_MEAN, running_mean, momentum, mean),
        (RUNNING_VARIANCE, running_variance, unbiased, variance),
    ):
        if old is not None:
            c.side_effects[place] = RunningAverage(1 - momentum, share)(old, new)
    return y
