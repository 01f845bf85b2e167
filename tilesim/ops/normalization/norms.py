"""Softmax, and layer and batch normalisation, composed from other ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilesim import dtypes, limits
from tilesim.dtypes import FLOAT
from tilesim.errors import Error
from tilesim.graph.graph import Tensor
from tilesim.lowering.op import graph_of
from tilesim.ops.elementwise.functions import (
    add,
    cast,
    divide,
    exp,
    multiply,
    multiply_add,
    sqrt,
    square,
)
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.reductions import reduce
from tilesim.ops.views.axes import distinct_axes, reshape


def softmax(x: Tensor, axis: int | Sequence[int] = -1) -> Tensor:
    dtype = require_float("softmax", x=tensor("softmax", x))
    axis = distinct_axes("softmax", axis, x.ndim)
    if not x.size:
        return x
    if math.prod(x.shape[each] for each in axis) > float(np.finfo(dtype).max):
        return cast(softmax(cast(x, FLOAT), axis), dtype)  # the sum could overflow float16
    powers = exp(x - reduce.max(x, axis, keepdims=True))
    return divide(powers, reduce.sum(powers, axis, keepdims=True))


def layer_norm(
    x: Tensor,
    scale: Any = None,
    bias: Any = None,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Zero mean and unit variance over `axis`, worked out in float32."""
    dtype = require_float("layer_norm", x=tensor("layer_norm", x))
    axis = distinct_axes("layer_norm", axis, x.ndim)
    epsilon = limits.real(epsilon, "layer_norm: epsilon")
    wide = cast(x, FLOAT)
    centred = wide - reduce.mean(wide, axis, keepdims=True)
    y = cast(centred / sqrt(reduce.mean(square(centred), axis, keepdims=True) + epsilon), dtype)
    if scale is None:
        return y if bias is None else add(y, bias)
    return multiply(y, scale) if bias is None else multiply_add(y, scale, bias)


def batch_norm(
    x: Tensor, scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float = 1e-5
) -> Tensor:
    """The inference form, over axis 1. Constant statistics fold into one factor and one offset."""
    dtype = require_float("batch_norm", x=tensor("batch_norm", x))
    graph = graph_of("batch_norm", x, scale, bias, mean, variance)
    given = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    epsilon = limits.real(epsilon, "batch_norm: epsilon")
    values: list[Any] = [
        graph.constants.get(v, v)
        if isinstance(v, Tensor)
        else dtypes.as_numbers(v, f"batch_norm: {name}")
        for name, v in given.items()
    ]
    for name, value in zip(given, values):
        if x.ndim < 2 or value.shape != x.shape[1:2]:
            raise Error(f"batch_norm: {name} has shape {value.shape}; it needs axis 1 of {x.shape}")
    varying = any(isinstance(value, Tensor) for value in values)
    if varying:
        values = [cast(as_tensor(graph, "batch_norm", value), FLOAT) for value in given.values()]
        factor = values[0] / sqrt(values[3] + epsilon)
    else:
        values = [np.asarray(value, np.float64) for value in values]
        with np.errstate(all="ignore"):
            factor = values[0] / np.sqrt(values[3] + epsilon)
    shape = x.shape[1:2] + (1,) * (x.ndim - 2)
    folded = (
        reshape(cast(each, dtype), shape) if isinstance(each, Tensor) else each.reshape(shape)
        for each in (factor, values[1] - values[2] * factor)
    )
    y = multiply_add(x, *folded)
    if not varying:
        graph.folded[y] = tuple(each for each in given.values() if isinstance(each, Tensor))
    return y
