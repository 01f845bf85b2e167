"""The statistics of normalisations. They are in float32, but the tensor itself is never widened."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilesim.dtypes import FLOAT, HALF, DType
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.arithmetic import MULTIPLY_ADD, reciprocal
from tilesim.ops.elementwise.defining import cast
from tilesim.ops.elementwise.op import ByChannel, Elementwise, formula_named
from tilesim.ops.elementwise.transcendental import sqrt
from tilesim.ops.operands import as_tensor
from tilesim.ops.reductions.reduce import Reduce


class Standardized(NamedTuple):
    values: Tensor  # in the dtype of the input
    mean: Tensor
    inverse_deviation: Tensor


def mixed(formula: str, dtype: DType, *operands: Tensor) -> Tensor:
    """An elementwise op on float16 and float32 operands as they are, with a result of `dtype`."""
    return Elementwise(formula_named(formula), dtype)(*operands)


def mean_square(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return Reduce("mean", axes, keepdims=True, wide=True, squares=True)(x)


def standardized(x: Tensor, axes: tuple[int, ...], epsilon: float) -> Standardized:
    """Zero mean and unit variance. The variance takes a second pass, which is the stable way."""
    mean = Reduce("mean", axes, keepdims=True, wide=True)(x)
    if x.dtype == FLOAT:
        centred = x - mean
        inverse = reciprocal(sqrt(mean_square(centred, axes) + epsilon))
        return Standardized(centred * inverse, mean, inverse)
    # Half of the difference of two halves cannot overflow.
    half = as_tensor(x.graph, "normalization", np.float32(0.5))
    halved = Elementwise(MULTIPLY_ADD, HALF)(x, half, mean * -0.5)
    doubled = reciprocal(sqrt(mean_square(halved, axes) + epsilon / 4))
    return Standardized(mixed("multiply", HALF, halved, doubled), mean, doubled * 0.5)


def affine(y: Tensor, scale: Tensor | None, bias: Tensor | None, dtype: DType) -> Tensor:
    """`y * scale + bias`. The scale and the bias create layouts beside their channels."""
    given = [
        each if each.dtype.kind == "f" else cast(each, dtype)
        for each in (scale, bias)
        if each is not None
    ]
    if not given:
        return cast(y, dtype)
    formula = "multiply_add" if len(given) == 2 else "add" if scale is None else "multiply"
    return ByChannel(formula_named(formula), dtype)(y, *given)
