"""Activations with a formula for each side of a threshold. Their settings are operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.graph.tensor import Tensor
from tilesim.kernels.lanes import Lanes
from tilesim.ops.elementwise.comparisons import where
from tilesim.ops.elementwise.functions import Takes, applied, unary
from tilesim.ops.elementwise.op import Formula
from tilesim.ops.elementwise.transcendental import exp, expm1

__all__ = [
    "celu",
    "elu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "prelu",
    "selu",
    "shrink",
    "thresholded_relu",
]

SELU_ALPHA, SELU_GAMMA = 1.6732632423543772, 1.0507009873554805


def _sloped(name: str) -> Formula:
    return Formula(
        name,
        lambda x, slope: x.compare("<", 0).pick(x * slope, x),
        lambda x, slope: np.where(x < 0, x * slope, x),
        [
            lambda g, y, x, slope: where(x > 0, g, g * slope),
            lambda g, y, x, slope: where(x > 0, 0, g * x),
        ],
    )


def _elu(x: Lanes, alpha: Lanes) -> Lanes:
    return x.compare("<", 0).pick(x.libm("expm1f") * alpha, x)


def _within_unit(x: Lanes) -> Lanes:
    return x.extreme(">", x.constant(0)).extreme("<", x.constant(1))


def _unless_saturated(y: Tensor, grad: Tensor) -> Tensor:
    return where(y * (1 - y) > 0, grad, 0)


def _shrink(x: Lanes, threshold: Lanes, bias: Lanes) -> Lanes:
    above = x.compare(">", threshold).pick(x - bias, x.constant(0))
    return x.compare("<", -threshold).pick(x + bias, above)


LEAKY_RELU, PRELU = _sloped("leaky_relu"), _sloped("prelu")
ELU = Formula(
    "elu",
    _elu,
    lambda x, alpha: np.where(x < 0, np.expm1(x) * alpha, x),
    [
        lambda g, y, x, alpha: where(x > 0, g, g * (y + alpha)),
        lambda g, y, x, alpha: where(x > 0, 0, g * expm1(x)),
    ],
)
SELU = Formula(
    "selu",
    lambda x, alpha, gamma: _elu(x, alpha) * gamma,
    lambda x, alpha, gamma: ELU.on_host(x, alpha) * gamma,
    [
        lambda g, y, x, alpha, gamma: g * where(x > 0, gamma, y + alpha * gamma),
        lambda g, y, x, alpha, gamma: where(x > 0, 0, g * gamma * expm1(x)),
        lambda g, y, x, alpha, gamma: g * elu(x, alpha),
    ],
)
CELU = Formula(
    "celu",
    lambda x, alpha: x.compare("<", 0).pick((x / alpha).libm("expm1f") * alpha, x),
    lambda x, alpha: np.where(x < 0, np.expm1(x / alpha) * alpha, x),
    [
        lambda g, y, x, alpha: where(x > 0, g, g * exp(x / alpha)),
        lambda g, y, x, alpha: where(x > 0, 0, g * (y - x * exp(x / alpha)) / alpha),
    ],
)
HARD_SIGMOID = Formula(
    "hard_sigmoid",
    lambda x, alpha, beta: _within_unit(x * alpha + beta),
    lambda x, alpha, beta: np.clip(x * alpha + beta, 0, 1),
    [
        lambda g, y, x, alpha, beta: _unless_saturated(y, g * alpha),
        lambda g, y, x, alpha, beta: _unless_saturated(y, g * x),
        lambda g, y, x, alpha, beta: _unless_saturated(y, g),
    ],
)
THRESHOLDED_RELU = Formula(
    "thresholded_relu",
    lambda x, alpha: x.compare(">", alpha).pick(x, x.constant(0)),
    lambda x, alpha: np.where(x > alpha, x, 0),
    [lambda g, y, x, alpha: where(x > alpha, g, 0), lambda g, y, x, alpha: g * 0],
)
SHRINK = Formula(
    "shrink",
    _shrink,
    lambda x, threshold, bias: np.select([x < -threshold, x > threshold], [x + bias, x - bias]),
    [
        lambda g, y, x, threshold, bias: where(x < -threshold, g, where(x > threshold, g, 0)),
        lambda g, y, x, threshold, bias: g * 0,
        lambda g, y, x, threshold, bias: where(x < -threshold, g, where(x > threshold, -g, 0)),
    ],
)
hard_swish = unary(
    "hard_swish",
    lambda x: x * _within_unit(x * (1 / 6) + 0.5),
    lambda x: x * np.clip(x * (1 / 6) + 0.5, 0, 1),
    lambda g, y, x: where(x > -3, where(x < 3, g * (x / 3 + 0.5), g), 0),
    takes=Takes.FLOATS,
)


def leaky_relu(x: Tensor, alpha: Any = 0.01) -> Tensor:
    """`alpha * x` below zero, else `x`."""
    return applied(LEAKY_RELU, x, alpha, takes=Takes.FLOATS)


def prelu(x: Tensor, slope: Any) -> Tensor:
    """`slope * x` below zero, else `x`."""
    return applied(PRELU, x, slope, takes=Takes.NUMBERS)


def elu(x: Tensor, alpha: Any = 1.0) -> Tensor:
    """`alpha * expm1(x)` below zero, else `x`."""
    return applied(ELU, x, alpha, takes=Takes.FLOATS)


def selu(x: Tensor, alpha: Any = SELU_ALPHA, gamma: Any = SELU_GAMMA) -> Tensor:
    """`gamma * elu(x, alpha)`."""
    return applied(SELU, x, alpha, gamma, takes=Takes.FLOATS)


def celu(x: Tensor, alpha: Any = 1.0) -> Tensor:
    """`alpha * expm1(x / alpha)` below zero, else `x`."""
    return applied(CELU, x, alpha, takes=Takes.FLOATS)


def hard_sigmoid(x: Tensor, alpha: Any = 0.2, beta: Any = 0.5) -> Tensor:
    """`clip(alpha * x + beta, 0, 1)`. The defaults are ONNX's; PyTorch's `alpha` is 1/6."""
    return applied(HARD_SIGMOID, x, alpha, beta, takes=Takes.FLOATS)


def thresholded_relu(x: Tensor, alpha: Any = 1.0) -> Tensor:
    """`x` above `alpha`, else 0."""
    return applied(THRESHOLDED_RELU, x, alpha, takes=Takes.FLOATS)


def shrink(x: Tensor, threshold: Any = 0.5, bias: Any = 0.0) -> Tensor:
    """0 within `threshold` of zero, else `x` moved by `bias` toward it."""
    return applied(SHRINK, x, threshold, bias, takes=Takes.FLOATS)
