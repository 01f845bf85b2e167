"""Quantise and dequantise: an integer `q` stands for `(q - zero_point) * scale`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import dtypes, limits
from tilesim.base.dtypes import FLOAT, UINT8, Array, DType
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels.lanes import Lanes
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.comparisons import maximum, minimum, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.op import Elementwise, Formula
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.reductions import reduce
from tilesim.ops.views.axes import reshape
from tilesim.ops.views.slices import along, concat

__all__ = ["dequantize", "dynamic_quantize", "quantize"]


def _quantized(x: Lanes, zero: Lanes, scale: Lanes) -> Lanes:
    lowest = -(2 ** (zero.bits - 1)) if zero.kind == "i" else 0
    level = (x / scale).llvm("rint") + zero.as_floats()
    return level.extreme(">", x.constant(lowest)).extreme(
        "<", x.constant(lowest + 2**zero.bits - 1)
    )


def _quantized_on_host(x: Array, zero: Array, scale: Array) -> Any:
    span = np.iinfo(zero.dtype)
    return np.nan_to_num(np.clip(np.rint(x / scale) + zero, span.min, span.max))


QUANTIZE = Formula(
    "quantize",
    _quantized,
    _quantized_on_host,
)
DEQUANTIZE = Formula(
    "dequantize",
    lambda q, zero, scale: (q.as_floats() - zero.as_floats()) * scale,
    lambda q, zero, scale: (q.astype(FLOAT) - zero.astype(FLOAT)) * scale,
    [
        lambda g, y, q, zero, scale: g * scale,
        lambda g, y, q, zero, scale: -g * scale,
        lambda g, y, q, zero, scale: g * (cast(q, FLOAT) - cast(zero, FLOAT)),
    ],
)


@dataclass(frozen=True)
class _Scaling(Composite):
    """The scale and the zero point are one number, or one for each place or block along `axis`."""

    axis: int
    block_size: int

    def check(self, x: Tensor, scale: Tensor, zero: Tensor) -> None:
        require_float(self.name, scale=scale)
        allowed: list[Shape] = [(), (1,)]
        if x.ndim:
            size = x.shape[self.axis]
            blocks = self._with_size(x.shape, ceil_div(size, max(self.block_size, 1)))
            allowed.append(blocks if self.block_size else (size,))
        for role, each in (("scale", scale), ("zero_point", zero)):
            if each.shape not in allowed:
                raise Error(
                    f"{self.name}: {role} {each.name!r} has shape {each.shape}; for {x.name!r}"
                    f" {x.shape} and axis {self.axis} it must be one number"
                    f" or have shape {allowed[-1]}"
                )

    def applied(self, op: Elementwise, x: Tensor, settings: list[Tensor]) -> Tensor:
        if not self.block_size or not x.size:
            return op(x, *(reshape(each, self.aligned(each, x.ndim)) for each in settings))
        whole, rest = divmod(x.shape[self.axis], self.block_size)
        parts = []
        for first, blocks, length in ((0, whole, self.block_size), (whole, 1, rest)):
            if blocks and length:
                start = first * self.block_size
                part = x[along(self.axis, slice(start, start + blocks * length))]
                own = [self._of_blocks(each, slice(first, first + blocks)) for each in settings]
                split = reshape(part, self._with_size(x.shape, blocks, length))
                parts.append(reshape(op(split, *own), part.shape))
        return concat(parts, self.axis)

    def _of_blocks(self, setting: Tensor, blocks: slice) -> Tensor:
        if setting.size == 1:
            return reshape(setting, ())
        return setting[(*along(self.axis, blocks), None)]

    def aligned(self, setting: Tensor | Array, rank: int) -> Shape:
        return () if setting.size == 1 else (setting.size, *[1] * (rank - 1 - self.axis))

    def _with_size(self, shape: Shape, *sizes: int) -> Shape:
        return (*shape[: self.axis], *sizes, *shape[self.axis + 1 :])


@dataclass(frozen=True)
class Quantize(_Scaling):
    def infer(self, x: Tensor, scale: Tensor, zero: Tensor) -> Spec:
        require_float("quantize", x=x)
        if zero.dtype.kind not in "iu" or zero.dtype.itemsize > 2:
            raise Error(
                f"quantize: zero_point {zero.name!r} is {zero.dtype}; it gives the result's dtype,"
                " so it must be an integer of 8 or 16 bits"
            )
        self.check(x, scale, zero)
        return Spec(x.shape, zero.dtype)

    def keeps_float(self, index: int) -> bool:
        return index == 1

    def expand(self, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        return self.applied(Elementwise(QUANTIZE, zero.dtype), x, [zero, scale])

    def evaluate(self, x: Array, scale: Array, zero: Array) -> Array:
        def spread(setting: Array) -> Array:
            if setting.size == 1 or not self.block_size:
                return setting.reshape(self.aligned(setting, x.ndim))
            return setting.take(np.arange(x.shape[self.axis]) // self.block_size, self.axis)

        return Elementwise(QUANTIZE, zero.dtype).evaluate(x, spread(zero), spread(scale))


@dataclass(frozen=True)
class Dequantize(_Scaling):
    """It has no `evaluate`, so that weights are never folded into floats."""

    dtype: DType

    def infer(self, q: Tensor, scale: Tensor, zero: Tensor) -> Spec:
        if q.dtype.kind not in "iu" or (zero.dtype != q.dtype and zero.dtype.kind != "f"):
            raise Error(
                f"dequantize: {q.name!r} is {q.dtype} and zero_point {zero.name!r} is {zero.dtype};"
                " they must share one integer dtype, unless the zero point is a float"
            )
        if self.dtype.kind != "f":
            raise Error(f"dequantize: dtype is {self.dtype}; it must be float16 or float32")
        self.check(q, scale, zero)
        return Spec(q.shape, self.dtype)

    def keeps_float(self, index: int) -> bool:
        return True

    def in_half(self) -> Dequantize:
        return Dequantize(self.axis, self.block_size, dtypes.HALF)

    def expand(self, q: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        return self.applied(Elementwise(DEQUANTIZE, self.dtype), q, [zero, scale])


def _placing(op: str, x: Tensor, axis: int, block_size: int, *settings: Tensor) -> tuple[int, int]:
    """The axis and the block size, which mean nothing where one scale serves all."""
    if all(each.size == 1 and each.ndim <= 1 for each in settings):
        return 0, 0
    return limits.checked_axis(axis, x.ndim, op), limits.integer(block_size, f"{op}: block_size", 0)


def quantize(
    x: Tensor, scale: Any, zero_point: Any = 0, axis: int = 1, block_size: int = 0
) -> Tensor:
    """`round(x / scale) + zero_point`, kept within the zero point's dtype: uint8 for a number."""
    graph = graph_of("quantize", x, scale, zero_point)
    scale = as_tensor(graph, "quantize", scale, FLOAT)
    zero = as_tensor(graph, "quantize", zero_point, UINT8)
    placing = _placing("quantize", tensor("quantize", x), axis, block_size, scale, zero)
    return Quantize(*placing)(x, scale, zero)


def dequantize(
    q: Any, scale: Any, zero_point: Any = 0, axis: int = 1, block_size: int = 0, dtype: Any = None
) -> Tensor:
    """`(q - zero_point) * scale`, by default in the scale's dtype."""
    graph = graph_of("dequantize", q, scale, zero_point)
    q, scale = as_tensor(graph, "dequantize", q), as_tensor(graph, "dequantize", scale, FLOAT)
    zero = as_tensor(graph, "dequantize", zero_point, q.dtype)
    gives = scale.dtype if dtype is None else dtypes.checked_dtype(dtype, "dequantize")
    return Dequantize(*_placing("dequantize", q, axis, block_size, scale, zero), gives)(
        q, scale, zero
    )


@dataclass(frozen=True)
class DynamicQuantize(Composite):
    def expand(self, x: Tensor) -> list[Tensor]:
        low = minimum(cast(reduce.min(x) if x.size else x.sum(), FLOAT), 0)
        high = maximum(cast(reduce.max(x) if x.size else x.sum(), FLOAT), 0)
        scale = where(high > low, (high - low) / 255, 1)
        zero = quantize(-low, scale)
        return [quantize(x, scale, zero), scale, zero]


def dynamic_quantize(x: Tensor) -> tuple[Tensor, ...]:
    """`(q, scale, zero_point)`, where the uint8 `q` spans the range of `x` and zero."""
    require_float("dynamic_quantize", x=tensor("dynamic_quantize", x))
    return DynamicQuantize().apply(x)
