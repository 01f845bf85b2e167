"""The activation functions of networks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim.graph.tensor import Tensor
from tilesim.kernels import transcendental as vector
from tilesim.kernels.lanes import Lanes
from tilesim.ops.elementwise import arithmetic
from tilesim.ops.elementwise.functions import Takes, binary, unary
from tilesim.ops.elementwise.transcendental import host_erf, tanh

__all__ = ["gelu", "mish", "relu", "sigmoid", "silu", "softplus", "softsign", "swish"]


GELU_CUBIC, GELU_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _tanh_argument(x: Any) -> Any:
    return (x + x * x * x * GELU_CUBIC) * GELU_SCALE


def _gelu_slope(x: Any, erf: Any, bell: Any) -> Any:
    """Given `erf(x / sqrt(2))` and `exp(-x² / 2)`."""
    return (erf + 1 + x * bell * GELU_SCALE) * 0.5


def _gelu_tanh_slope(x: Any, gate: Any) -> Any:
    """Given the tanh of `_tanh_argument(x)`."""
    inner_slope = (x * x * (3 * GELU_CUBIC) + 1) * GELU_SCALE
    return (gate + 1 - (gate * gate - 1) * x * inner_slope) * 0.5


def _softplus(x: Lanes) -> Lanes:
    """In a form whose exponential cannot overflow."""
    return x.extreme(">", x.constant(0)) + vector.exp(-x.llvm("fabs")).libm("log1pf")


def _mish_gradient(grad: Tensor, y: Tensor, x: Tensor) -> Tensor:
    gate = tanh(softplus(x))
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


_relu_gradient: Callable[[Tensor, Tensor], Tensor] = binary(
    "relu_gradient",
    lambda g, y: y.compare(">", 0).pick(g, g.constant(0)),
    lambda g, y: np.where(y > 0, g, 0),
    lambda outer, _, g, y: _relu_gradient(outer, y),
    lambda outer, _, g, y: outer * 0,
)
relu = unary(
    "relu",
    lambda x: x.extreme(">", x.constant(0)),
    lambda x: np.maximum(x, 0),
    lambda g, y, x: _relu_gradient(g, y),
)
sigmoid = unary(
    "sigmoid",
    lambda x: x.constant(1) / (vector.exp(-x) + 1),
    lambda x: 1 / (1 + np.exp(-x)),
    lambda g, y, x: g * y * (1 - y),
    takes=Takes.FLOATS,
)
swish = silu = unary(
    "swish",
    lambda x: x / (vector.exp(-x) + 1),
    lambda x: x / (1 + np.exp(-x)),
    lambda g, y, x: g * (y + sigmoid(x) * (1 - y)),
    takes=Takes.FLOATS,
)
softplus = unary(
    "softplus",
    _softplus,
    lambda x: np.logaddexp(x, 0),
    lambda g, y, x: g * sigmoid(x),
    takes=Takes.FLOATS,
)
mish = unary(
    "mish",
    lambda x: x * vector.tanh(_softplus(x)),
    lambda x: x * np.tanh(np.logaddexp(x, 0)),
    _mish_gradient,
    takes=Takes.FLOATS,
)
softsign = unary(
    "softsign",
    lambda x: x / (x.llvm("fabs") + 1),
    lambda x: x / (np.abs(x) + 1),
    lambda g, y, x: g / arithmetic.square(arithmetic.abs(x) + 1),
    takes=Takes.FLOATS,
)
# One vertex each, as in PopLibs.
_gelu_gradient = binary(
    "gelu_gradient",
    lambda g, x: g * _gelu_slope(x, vector.erf(x * math.sqrt(0.5)), vector.exp(x * x * -0.5)),
    lambda g, x: g * _gelu_slope(x, host_erf(x * math.sqrt(0.5)), np.exp(x * x * -0.5)),
)
_gelu_tanh_gradient = binary(
    "gelu_tanh_gradient",
    lambda g, x: g * _gelu_tanh_slope(x, vector.tanh(_tanh_argument(x))),
    lambda g, x: g * _gelu_tanh_slope(x, np.tanh(_tanh_argument(x))),
)
_gelu = unary(
    "gelu",
    lambda x: x * 0.5 * (vector.erf(x * math.sqrt(0.5)) + 1),
    lambda x: x * 0.5 * (host_erf(x * math.sqrt(0.5)) + 1),
    lambda g, y, x: _gelu_gradient(g, x),
    takes=Takes.FLOATS,
)
_gelu_tanh = unary(
    "gelu_tanh",
    lambda x: x * 0.5 * (vector.tanh(_tanh_argument(x)) + 1),
    lambda x: x * 0.5 * (np.tanh(_tanh_argument(x)) + 1),
    lambda g, y, x: _gelu_tanh_gradient(g, x),
    takes=Takes.FLOATS,
)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """With `approximate`, by tanh in place of erf."""
    return _gelu_tanh(x) if approximate else _gelu(x)
