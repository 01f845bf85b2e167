"""The statistics of normalisations. They are in float32, but the tensor itself is never widened."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import FLOAT, HALF, DType
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.arithmetic import MULTIPLY_ADD, reciprocal
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.op import ByChannel, Elementwise, Scaling, formula_named
from tilesim.ops.elementwise.transcendental import sqrt
from tilesim.ops.operands import as_tensor
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.views.axes import zeros_like


class Standardized(NamedTuple):
    values: Tensor  # in the dtype of the input
    mean: Tensor
    inverse_deviation: Tensor


def mixed(formula: str, dtype: DType, *operands: Tensor) -> Tensor:
    """An elementwise op on float16 and float32 operands as they are, with a result of `dtype`."""
    return Elementwise(formula_named(formula), dtype)(*operands)


def scaled(x: Tensor, factor: float, plus: Tensor | None = None) -> Tensor:
    """`x * factor + plus`, in the last one's dtype. The factor is float32: it may be tiny."""
    number = as_tensor(x.graph, "factor", factor, FLOAT)
    if plus is None:
        return Scaling(formula_named("multiply"), x.dtype)(x, number)
    return Scaling(MULTIPLY_ADD, plus.dtype)(x, number, plus)


def mean_square(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return Reduce("mean", axes, keepdims=True, wide=True, squares=True)(x)


def wide_mean(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return Reduce("mean", axes, keepdims=True, wide=True)(x)


def half_centred(x: Tensor, mean: Tensor) -> Tensor:
    """Half of the difference of two halves cannot overflow."""
    half = as_tensor(x.graph, "normalization", np.float32(0.5))
    return Elementwise(MULTIPLY_ADD, x.dtype)(x, half, mean * -0.5)


@dataclass(frozen=True)
class Standardize(Composite):
    """Zero mean and unit variance. The variance takes a second pass, which is the stable way."""

    axes: tuple[int, ...]
    epsilon: float
    shares_code = True

    def infer(self, x: Tensor) -> list[Spec]:
        kept = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return [x.spec, Spec(kept, FLOAT), Spec(kept, FLOAT)]

    def expand(self, x: Tensor) -> Standardized:
        mean = wide_mean(x, self.axes)
        if x.dtype == FLOAT:
            centred = x - mean
            inverse = reciprocal(sqrt(mean_square(centred, self.axes) + self.epsilon))
            return Standardized(centred * inverse, mean, inverse)
        halved = half_centred(x, mean)
        doubled = reciprocal(sqrt(mean_square(halved, self.axes) + self.epsilon / 4))
        return Standardized(mixed("multiply", HALF, halved, doubled), mean, doubled * 0.5)

    def gradients(
        self, node: Node, grads: Sequence[Tensor | None], indices: Sequence[int]
    ) -> Iterator[Tensor | None]:
        (of_values, of_mean, of_inverse), (values, _, inverse) = grads, node.outputs
        share = 1 / max(math.prod(values.shape[axis] for axis in self.axes), 1)
        if of_values is None:
            grad = zeros_like(values)
        else:
            grad = StandardizeGradient(self.axes)(of_values, values, inverse)
        if of_mean is not None:
            grad = mixed("add", grad.dtype, grad, of_mean * share)
        if of_inverse is not None:
            slope = of_inverse * inverse * inverse * -share
            grad = mixed("multiply_add", grad.dtype, values, slope, grad)
        yield grad


@dataclass(frozen=True)
class StandardizeGradient(Composite):
    """`(grad - mean(grad) - values * mean(grad * values)) * inverse`."""

    axes: tuple[int, ...]
    shares_code = True

    def keeps_float(self, index: int) -> bool:
        return index == 2

    def expand(self, grad: Tensor, values: Tensor, inverse: Tensor) -> Tensor:
        slope, shift = (-wide_mean(each, self.axes) for each in (grad * values, grad))
        return corrected(grad, values, slope, shift, inverse)


def corrected(grad: Tensor, values: Tensor, slope: Tensor, shift: Tensor, factor: Tensor) -> Tensor:
    """`(grad + values * slope + shift) * factor`, in two passes over the large tensors."""
    correction = mixed("multiply_add", grad.dtype, values, slope * factor, shift * factor)
    return mixed("multiply_add", grad.dtype, grad, factor, correction)


def standardized(x: Tensor, axes: tuple[int, ...], epsilon: float) -> Standardized:
    return Standardized(*Standardize(axes, epsilon).apply(x))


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
