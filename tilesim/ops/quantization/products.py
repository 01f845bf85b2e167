"""Matmul and convolution of 8-bit integers, with exact int32 sums.

The matrix unit takes only floats. So the operands become floats as their zero points are taken
off, and are summed in stretches that are too short for float32 to round.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, HALF, INT32, DType
from tilesim.base.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.arithmetic import add
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.operands import as_tensor, broadcast_shape
from tilesim.ops.quantization.integer_matmul import EXACT_TERMS, IntegerMatmul
from tilesim.ops.quantization.scales import DEQUANTIZE
from tilesim.ops.views.axes import reshape
from tilesim.ops.windows.arguments import Sizes, checked_windows
from tilesim.ops.windows.convolution import conv
from tilesim.ops.windows.matrices import matrix_product

__all__ = ["conv_integer", "matmul_integer"]


def for_each(setting: Tensor, axis: int) -> Tensor:
    """A scale or a zero point, shaped to broadcast. A vector runs along `axis`, from the end."""
    if setting.size == 1:
        return reshape(setting, ())
    return reshape(setting, (setting.size, *[1] * (-1 - axis))) if setting.ndim == 1 else setting


def _centered(op: str, q: Tensor, zero: Tensor, axis: int, dtype: DType) -> Tensor:
    if q.dtype not in (np.int8, np.uint8) or zero.dtype != q.dtype:
        raise Error(
            f"{op}: {q.name!r} is {q.dtype} and its zero point {zero.name!r} is {zero.dtype};"
            " they must both be int8 or both uint8"
        )
    shaped = for_each(zero, axis)
    if broadcast_shape(op, q, shaped) != q.shape:
        raise Error(
            f"{op}: zero point {zero.name!r} {zero.shape} does not suit {q.name!r} {q.shape}"
        )
    return Elementwise(DEQUANTIZE, dtype)(q, shaped, as_tensor(q.graph, op, 1.0, dtype))


def _operands(op: str, a: Any, b: Any, a_zero: Any, b_zero: Any) -> list[Tensor]:
    graph = graph_of(op, a, b, a_zero, b_zero)
    a, b = as_tensor(graph, op, a), as_tensor(graph, op, b)
    return [a, b, as_tensor(graph, op, a_zero, a.dtype), as_tensor(graph, op, b_zero, b.dtype)]


@dataclass(frozen=True)
class MatmulInteger(Composite):
    def expand(self, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
        left, right = (
            _centered(self.name, a, a_zero, -2, HALF),
            _centered(self.name, b, b_zero, -1, HALF),
        )
        return matrix_product(IntegerMatmul(), left, right)


def matmul_integer(a: Any, b: Any, a_zero_point: Any = 0, b_zero_point: Any = 0) -> Tensor:
    """`(a - a_zero_point) @ (b - b_zero_point)`. Zero points may go by row and by column."""
    return MatmulInteger()(*_operands("matmul_integer", a, b, a_zero_point, b_zero_point))


@dataclass(frozen=True)
class ConvInteger(Composite):
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilations: tuple[int, ...]
    groups: int

    def infer(
        self, x: Tensor, weight: Tensor, x_zero: Tensor, weight_zero: Tensor
    ) -> Spec | list[Spec]:
        if math.prod(weight.shape[2:]) > EXACT_TERMS:
            raise Error(
                f"conv_integer: weight {weight.name!r} {weight.shape} has a kernel of more than"
                f" {EXACT_TERMS} taps, whose sums would not be exact; dequantize, and use conv"
            )
        if x.shape[1] != weight.shape[1] * self.groups:
            raise Error(
                f"conv_integer: x {x.name!r} {x.shape} and weight {weight.name!r} {weight.shape}"
                f" must have channels C and [M, C / groups], with groups={self.groups}"
            )
        if x_zero.size != 1:
            raise Error(
                f"conv_integer: zero point {x_zero.name!r} {x_zero.shape} must be one number"
            )
        return super().infer(x, weight, x_zero, weight_zero)

    def expand(self, x: Tensor, weight: Tensor, x_zero: Tensor, weight_zero: Tensor) -> Tensor:
        x = _centered(self.name, x, x_zero, -1, FLOAT)
        weight = _centered(self.name, weight, weight_zero, -weight.ndim, FLOAT)
        channels, most = weight.shape[1], EXACT_TERMS // math.prod(weight.shape[2:])
        if channels <= most:
            return self._sums(x, weight)
        grouped = reshape(x, (x.shape[0], self.groups, channels, *x.shape[2:]))

        def stretch(first: int) -> Tensor:
            some = weight[:, first : first + most]
            shape = (x.shape[0], self.groups * some.shape[1], *x.shape[2:])
            return self._sums(reshape(grouped[:, :, first : first + most], shape), some)

        return functools.reduce(add, map(stretch, range(0, channels, most)))

    def _sums(self, x: Tensor, weight: Tensor) -> Tensor:
        sums = conv(
            x,
            weight,
            strides=self.strides,
            padding=self.padding,
            dilations=self.dilations,
            groups=self.groups,
        )
        return cast(sums, INT32)


def conv_integer(
    x: Any,
    weight: Any,
    x_zero_point: Any = 0,
    weight_zero_point: Any = 0,
    strides: Sizes = 1,
    padding: Any = 0,
    dilations: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv` after the zero points are taken off. Each output channel may have its own."""
    operands = _operands("conv_integer", x, weight, x_zero_point, weight_zero_point)
    kernel = operands[1].shape[2:]
    windows = checked_windows("conv_integer", operands[0], kernel, strides, padding, dilations)
    op = ConvInteger(
        tuple(window.stride for window in windows),
        tuple((window.before, window.after) for window in windows),
        tuple(window.dilation for window in windows),
        limits.integer(groups, "conv_integer: groups", 1),
    )
    return op(*operands)
