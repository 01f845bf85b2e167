"""The activations of gates, as plain values: a name, and then its parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilesim.base import limits
from tilesim.base.errors import Error, unknown
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.activations import relu, sigmoid, softplus, softsign
from tilesim.ops.elementwise.arithmetic import multiply_add
from tilesim.ops.elementwise.piecewise import elu, hard_sigmoid, leaky_relu, thresholded_relu
from tilesim.ops.elementwise.transcendental import tanh

Activation = tuple[Any, ...]

# Each function, and the defaults of its parameters.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (multiply_add, (1.0, 0.0)),
    "elu": (elu, (1.0,)),
    "hard_sigmoid": (hard_sigmoid, (0.2, 0.5)),
    "leaky_relu": (leaky_relu, (0.01,)),
    "relu": (relu, ()),
    "scaled_tanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, (1.0, 1.0)),
    "sigmoid": (sigmoid, ()),
    "softplus": (softplus, ()),
    "softsign": (softsign, ()),
    "tanh": (tanh, ()),
    "thresholded_relu": (thresholded_relu, (1.0,)),
}


def checked_activation(op: str, given: Any) -> Activation:
    name, *numbers = given if isinstance(given, list | tuple) and given else [given]
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise unknown(f"{op} activation", name, ACTIVATIONS)
    defaults = ACTIVATIONS[name][1]
    if len(numbers) > len(defaults):
        raise Error(f"{op}: activation {name!r} has {len(defaults)} parameters, found {numbers}")
    own = [limits.real(number, f"{op}: a parameter of {name!r}") for number in numbers]
    return name, *own, *defaults[len(own) :]


def activated(x: Tensor, activation: Activation) -> Tensor:
    name, *numbers = activation
    return ACTIVATIONS[name][0](x, *numbers)
