"""The activation functions of networks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilesim.graph.tensor import Tensor
from tilesim.hardware.vertex_costs import InnerLoop
from tilesim.ops.elementwise.defining import Takes, binary, unary
from tilesim.ops.elementwise.loops import PLAIN
from tilesim.ops.elementwise.transcendental import host_erf

__all__ = ["gelu", "relu", "sigmoid"]


def _tanh_argument(x: Any) -> Any:
    return (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)


_relu_gradient = binary(
    "relu_gradient",
    lambda g, y: y.compare(">", 0).pick(g, g.constant(0)),
    lambda g, y: np.where(y > 0, g, 0),
    PLAIN,
)
relu = unary(
    "relu",
    lambda x: x.extreme(">", x.constant(0)),
    lambda x: np.maximum(x, 0),
    PLAIN,
    lambda g, y, x: _relu_gradient(g, y),
)
sigmoid = unary(
    "sigmoid",
    lambda x: x.constant(1) / ((-x).libm("expf") + 1),
    lambda x: 1 / (1 + np.exp(-x)),
    InnerLoop((12, 2), (6, 4)),
    takes=Takes.FLOATS,
)
_gelu = unary(
    "gelu",
    lambda x: x * 0.5 * ((x * math.sqrt(0.5)).libm("erff") + 1),
    lambda x: x * 0.5 * (host_erf(x * math.sqrt(0.5)) + 1),
    InnerLoop((47, 1), (16, 1)),
    takes=Takes.FLOATS,
)
_gelu_tanh = unary(
    "gelu_tanh",
    lambda x: x * 0.5 * (_tanh_argument(x).libm("tanhf") + 1),
    lambda x: x * 0.5 * (np.tanh(_tanh_argument(x)) + 1),
    InnerLoop((33, 2), (25, 4)),
    takes=Takes.FLOATS,
)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """With `approximate`, by tanh in place of erf."""
    return _gelu_tanh(x) if approximate else _gelu(x)
