"""Batch normalisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.base import dtypes, limits
from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.align import Align
from tilesim.ops.elementwise.arithmetic import reciprocal
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.transcendental import sqrt
from tilesim.ops.normalization.moments import (
    affine,
    corrected,
    half_centred,
    mean_square,
    mixed,
    scaled,
    wide_mean,
)
from tilesim.ops.normalization.norms import checked_float
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.views.axes import reshape, zeros_like

ROLES = ("scale", "bias", "mean", "variance")
FIRST_STATISTIC = 3  # of the inputs of a batch norm that has running statistics


def _require_channels(op: str, x: Tensor, statistics: Sequence[Tensor]) -> None:
    for role, each in zip(ROLES, statistics):
        if x.ndim < 2 or each.shape != x.shape[1:2]:
            raise Error(f"{op}: {role} has shape {each.shape}; it needs axis 1 of {x.shape}")


def _by_channel(statistic: Tensor, x: Tensor) -> Tensor:
    return cast(reshape(statistic, x.shape[1:2] + (1,) * (x.ndim - 2)), FLOAT)


def _other_axes(x: Tensor) -> tuple[int, ...]:
    return 0, *range(2, x.ndim)


@dataclass(frozen=True)
class BatchNorm(Composite):
    epsilon: float

    def infer(self, x: Tensor, *statistics: Tensor) -> Spec:
        _require_channels(self.name, x, statistics)
        return x.spec

    def keeps_float(self, index: int) -> bool:
        return index > 0

    def expand(self, x: Tensor, *statistics: Tensor) -> Tensor:
        with x.graph.folding():
            scale, bias, mean, variance = (_by_channel(each, x) for each in statistics)
            factor = scale / sqrt(variance + self.epsilon)
            offset = bias - mean * factor
        # In float16 the product and the offset could each lose what their sum keeps.
        return affine(x, factor, offset, x.dtype)


def batch_norm(
    x: Tensor, scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float = 1e-5
) -> Tensor:
    """The inference form, over axis 1. Constant statistics fold into one factor and one offset."""
    operands = _operands("batch_norm", x, scale, bias, mean, variance)
    return BatchNorm(limits.real(epsilon, "batch_norm: epsilon"))(*operands)


def _operands(op: str, x: Tensor, *given: Any) -> list[Tensor]:
    require_float(op, x=tensor(op, x))
    graph = graph_of(op, x, *given)
    for role, each in zip(ROLES, given):
        if not isinstance(each, Tensor):
            dtypes.as_numbers(each, f"{op}: {role}")
    return [x, *(as_tensor(graph, op, each, FLOAT) for each in given)]


@dataclass(frozen=True)
class BatchNormTraining(Composite):
    epsilon: float
    shares_code = aligns_gradients = True

    def infer(self, x: Tensor, *operands: Tensor) -> list[Spec]:
        _require_channels(self.name, x, operands)
        return [x.spec, Spec(x.shape[1:2], FLOAT), Spec(x.shape[1:2], FLOAT)]

    def keeps_float(self, index: int) -> bool:
        return index > 0

    def expand(self, x: Tensor, scale: Tensor, bias: Tensor, *running: Tensor) -> list[Tensor]:
        mean = wide_mean(x, _other_axes(x))
        halved = half_centred(x, mean)
        variance = mean_square(halved, _other_axes(x)) * 4
        factor = _by_channel(scale, x) * 2 / sqrt(variance + self.epsilon)
        y = affine(halved, factor, _by_channel(bias, x), x.dtype)
        return [y, reshape(mean, scale.shape), reshape(variance, scale.shape)]

    def gradients(
        self, node: Node, grads: Sequence[Tensor | None], indices: Sequence[int]
    ) -> Iterator[Tensor | None]:
        (x, scale, *_), (_, mean, variance) = node.inputs, node.outputs
        of_y, of_mean, of_variance = grads
        of_y = zeros_like(x) if of_y is None else of_y
        parts = list(BatchNormGradient(self.epsilon).apply(of_y, x, scale, mean, variance))
        if of_mean is not None:
            parts[0] = mixed("add", x.dtype, parts[0], _by_channel(of_mean, x) * _share(x))
        if of_variance is not None:
            slope = _by_channel(of_variance, x) * (4 * _share(x))
            halved = half_centred(x, _by_channel(mean, x))
            parts[0] = mixed("multiply_add", x.dtype, halved, slope, parts[0])
        return (cast(parts[index], node.inputs[index].dtype) for index in indices)


@dataclass(frozen=True)
class TrackedBatchNorm(BatchNormTraining):
    """It also takes the running mean and variance, which a step of training updates."""

    momentum: float  # the share of the old value that stays, as in ONNX

    @property
    def name(self) -> str:
        return "batch_norm_training"

    def varies_with(self, index: int) -> bool:
        return index < FIRST_STATISTIC

    def averages(self, x: Tensor) -> list[RunningAverage]:
        """For the mean and the variance. As in torch, the running variance is the unbiased one."""
        count, share = x.size // max(x.shape[1], 1), 1 - self.momentum
        unbiased = share * count / max(count - 1, 1)
        return [RunningAverage(self.momentum, each) for each in (share, unbiased)]


@dataclass(frozen=True)
class RunningAverage(Composite):
    old_share: float
    new_share: float

    def keeps_float(self, index: int) -> bool:
        return True

    def expand(self, old: Tensor, new: Tensor) -> Tensor:
        return cast(scaled(old, self.old_share, scaled(new, self.new_share)), old.dtype)


@dataclass(frozen=True)
class BatchNormGradient(Composite):
    """Those of `x`, the scale and the bias. The first is made from the other two."""

    epsilon: float
    shares_code = True

    def keeps_float(self, index: int) -> bool:
        return index > 1

    def expand(self, grad: Tensor, x: Tensor, *statistics: Tensor) -> list[Tensor]:
        scale, mean, variance = (_by_channel(each, x) for each in statistics)
        grad = Align()(grad, x)
        inverse = reciprocal(sqrt(variance + self.epsilon))
        values = mixed("multiply_add", x.dtype, x, inverse, -mean * inverse)
        total = Reduce("sum", _other_axes(x), keepdims=True, wide=True)
        of_scale, of_bias = total(grad * values), total(grad)
        of_x = corrected(grad, values, of_scale * -_share(x), of_bias * -_share(x), scale * inverse)
        return [of_x, reshape(of_scale, x.shape[1:2]), reshape(of_bias, x.shape[1:2])]


def _share(x: Tensor) -> float:
    """Of one element in its channel's statistics."""
    return x.shape[1] / max(x.size, 1)


def batch_norm_training(
    x: Tensor, scale: Any, bias: Any, epsilon: float = 1e-5
) -> tuple[Tensor, ...]:
    """`batch_norm` by the batch's own mean and biased variance, and then those two in float32."""
    name = "batch_norm_training"
    op = BatchNormTraining(checked_float(name, "epsilon", epsilon))
    return op.apply(*_operands(name, x, scale, bias))
