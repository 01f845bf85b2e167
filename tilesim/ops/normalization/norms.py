"""Dividing by a norm: RMS, Lp and local response normalisation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import dtypes, limits
from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.rounding import sign
from tilesim.ops.elementwise.transcendental import exp, log, sqrt
from tilesim.ops.normalization.moments import affine, mean_square, mixed, wide_mean
from tilesim.ops.operands import as_tensor, broadcast_shape, require_float, tensor
from tilesim.ops.reductions import reduce
from tilesim.ops.resampling.taps import weighted
from tilesim.ops.views.axes import distinct_axes, summed_to

__all__ = ["local_response_norm", "lp_normalize", "rms_norm"]


@dataclass(frozen=True)
class RmsNorm(Composite):
    """It takes `x`, then the scale if it has one."""

    axes: tuple[int, ...]
    epsilon: float
    shares_code = True

    def infer(self, x: Tensor, *scale: Tensor) -> Spec:
        if broadcast_shape(self.name, x, *scale) != x.shape:
            raise Error(f"rms_norm: scale {scale[0].shape} does not broadcast to {x.shape}")
        return x.spec

    def expand(self, x: Tensor, *scale: Tensor) -> Tensor:
        y = mixed("multiply", x.dtype, x, self._inverse(x))
        return affine(y, scale[0] if scale else None, None, x.dtype)

    def gradients(
        self, node: Node, grads: Sequence[Tensor | None], indices: Sequence[int]
    ) -> Iterator[Tensor | None]:
        (x, *scale), (grad,) = node.inputs, grads
        assert grad is not None
        inverse = self._inverse(x)
        values = mixed("multiply", x.dtype, x, inverse)
        if 0 in indices:
            scaled = mixed("multiply", x.dtype, grad, scale[0]) if scale else grad
            slope = -wide_mean(scaled * values, self.axes)
            projected = mixed("multiply_add", x.dtype, values, slope, scaled)
            yield mixed("multiply", x.dtype, projected, inverse)
        if 1 in indices:
            yield cast(summed_to(grad * values, scale[0].shape), scale[0].dtype)

    def _inverse(self, x: Tensor) -> Tensor:
        return 1 / sqrt(mean_square(x, self.axes) + self.epsilon)


def rms_norm(
    x: Tensor, scale: Any = None, axis: int | Sequence[int] = -1, epsilon: float = 1e-5
) -> Tensor:
    """`x / sqrt(mean(x²) + epsilon) * scale`, with the mean over `axis` in float32."""
    name = "rms_norm"
    require_float(name, x=tensor(name, x))
    op = RmsNorm(distinct_axes(name, axis, x.ndim), checked_float(name, "epsilon", epsilon))
    if scale is None:
        return op(x)
    scale = as_tensor(graph_of(name, x, scale), name, scale, x.dtype)
    require_float(name, scale=scale)
    return op(x, scale)


def checked_float(name: str, role: str, value: float) -> float:
    number = limits.real(value, f"{name}: {role}")
    dtypes.converted(number, FLOAT, f"{name}: {role}")
    return number


def checked_order(name: str, p: float) -> float:
    if not 0 < (order := checked_float(name, "p", p)) < math.inf:
        raise Error(f"{name}: p must be positive and finite, found {p!r}")
    return order


def raised(x: Tensor, p: float) -> Tensor:
    """|x| to the power `p`, in float32."""
    if p == 2:
        return mixed("square", FLOAT, x)
    size = mixed("abs", FLOAT, x)
    return size if p == 1 else size**p


def rooted(x: Tensor, p: float) -> Tensor:
    if p == 2:
        return sqrt(x)
    return x if p == 1 else x ** (1 / p)


def signed_power(x: Tensor, p: float) -> Tensor:
    """`sign(x) * |x| ** p`, which is 0 at 0 for any `p`."""
    if p == 1:
        return x
    return sign(x) if p == 0 else where(equal(x, 0), 0, sign(x) * raised(x, p))


@dataclass(frozen=True)
class LpNormalize(Composite):
    axes: tuple[int, ...]
    p: float

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def expand(self, x: Tensor) -> Tensor:
        return mixed("divide", x.dtype, x, self._divisor(x))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        (x,), (y,) = node.inputs, node.outputs
        along = reduce.Reduce("sum", self.axes, keepdims=True, wide=True)(grad * y)
        across = mixed("multiply_add", x.dtype, signed_power(y, self.p - 1), -along, grad)
        return mixed("divide", x.dtype, across, self._divisor(x))

    def _divisor(self, x: Tensor) -> Tensor:
        norm = rooted(reduce.sum(raised(x, self.p), self.axes, keepdims=True), self.p)
        return where(equal(norm, 0), 1, norm)


def lp_normalize(x: Tensor, axis: int | Sequence[int] = -1, p: float = 2) -> Tensor:
    """`x` over its p-norm along `axis`. Zeros stay zeros."""
    name = "lp_normalize"
    require_float(name, x=tensor(name, x))
    return LpNormalize(distinct_axes(name, axis, x.ndim), checked_order(name, p))(x)


@dataclass(frozen=True)
class LocalResponseNorm(Composite):
    size: int
    alpha: float
    beta: float
    bias: float

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def expand(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        offsets = np.arange(
            max(-((self.size - 1) // 2), -channels), min(self.size // 2, channels) + 1
        )
        outputs = np.indices((channels, len(offsets)))[0]
        inputs = outputs + offsets
        shares = np.where((inputs >= 0) & (inputs < channels), self.alpha / self.size, 0)
        local = weighted(raised(x, 2), 1, channels, outputs, inputs, shares)
        # This takes a tenth of the cycles of `power`.
        return mixed("multiply", x.dtype, x, exp(log(local + self.bias) * -self.beta))


def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    """`x / (bias + alpha * mean(x²)) ** beta`, with the mean over `size` neighbouring channels."""
    name = "local_response_norm"
    require_float(name, x=tensor(name, x))
    if x.ndim < 2:
        raise Error(f"{name}: {x.name!r} has shape {x.shape}; it must be [N, C, ...]")
    named = {"alpha": alpha, "beta": beta, "bias": bias}
    numbers = [checked_float(name, role, value) for role, value in named.items()]
    return LocalResponseNorm(limits.integer(size, f"{name}: size", 1), *numbers)(x)
