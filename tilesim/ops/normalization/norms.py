"""Dividing by a norm: RMS, Lp and local response normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim import dtypes, limits
from tilesim.dtypes import FLOAT
from tilesim.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.transcendental import exp, log, sqrt
from tilesim.ops.normalization.moments import affine, mean_square, mixed
from tilesim.ops.operands import as_tensor, broadcast_shape, require_float, tensor
from tilesim.ops.reductions import reduce
from tilesim.ops.resampling.taps import weighted
from tilesim.ops.views.axes import distinct_axes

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
        inverse = 1 / sqrt(mean_square(x, self.axes) + self.epsilon)
        y = mixed("multiply", x.dtype, x, inverse)
        return affine(y, scale[0] if scale else None, None, x.dtype)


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


@dataclass(frozen=True)
class LpNormalize(Composite):
    axes: tuple[int, ...]
    p: float

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def expand(self, x: Tensor) -> Tensor:
        norm = rooted(reduce.sum(raised(x, self.p), self.axes, keepdims=True), self.p)
        return mixed("divide", x.dtype, x, where(equal(norm, 0), 1, norm))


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
