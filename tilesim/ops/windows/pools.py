"""Pooling, in one and two dimensions, on tensors with channels first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, Ints
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.op import Elementwise, formula_named
from tilesim.ops.grid import Arrangement
from tilesim.ops.operands import as_tensor, require_float
from tilesim.ops.windows.arguments import (
    Sizes,
    channels_first,
    checked_windows,
    output_spec,
    rounded,
)
from tilesim.ops.windows.op import WindowOp
from tilesim.ops.windows.pool_gradients import spread_over_windows, to_first_maxima
from tilesim.ops.windows.problem import Problem
from tilesim.ops.windows.volumes import VolumePool, sliding
from tilesim.ops.windows.window import Window

__all__ = ["average_pool", "max_pool"]


@dataclass(frozen=True)
class Pool(WindowOp):
    kind: str  # "max" or "sum"
    windows: tuple[Window, ...]
    aligns_gradients = True

    @property
    def name(self) -> str:
        return f"{self.kind}_pool"

    def infer(self, x: Tensor) -> Spec:
        require_float(self.name, x=x)
        shape, dtype = output_spec(x, x.shape[1], self.windows)
        # A window's sum can overflow float16 although its mean does not.
        return Spec(shape, FLOAT if self.kind == "sum" else dtype)

    def form(self, site: Site) -> tuple[Problem, Sequence[Arrangement]]:
        shape, dtype = site.inputs[0]
        rows, across = (Window(), *self.windows)[-2:]
        problem = Problem(
            self.kind, dtype, shape[1], shape[0], y=rows, x=across, wide=self.kind == "sum"
        )
        return problem, [
            channels_first(shape, problem.input_shape),
            channels_first(site.outputs[0].shape, problem.output_shape),
        ]

    @property
    def has_gradient(self) -> bool:
        return self.kind == "max"  # a sum is only ever a part of `AveragePool`

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        """One axis at a time, which finds each window's first maximum in C order."""
        (x,), (y,) = node.inputs, node.outputs
        if len(self.windows) == 1:
            return to_first_maxima(grad, x, y, 2, self.windows[0], _largest_along)
        down, across = self.windows
        by_row = _largest_along(x, 3, across)
        grad = to_first_maxima(grad, by_row, y, 2, down, _largest_along)
        return to_first_maxima(grad, x, by_row, 3, across, _largest_along)


def _alone(x: Tensor, axis: int, window: Window) -> tuple[Window, ...]:
    return tuple(window if a == axis else Window(x.shape[a]) for a in range(2, x.ndim))


def _largest_along(x: Tensor, axis: int, window: Window) -> Tensor:
    return Pool("max", _alone(x, axis, window))(x)


def sums_along(x: Tensor, axis: int, window: Window) -> Tensor:
    windows = _alone(x, axis, window)
    kernel = [each.kernel for each in windows]
    return average_pool(x, kernel, count_padding=True, **sliding(windows)) * window.kernel


@dataclass(frozen=True)
class AveragePool(Composite):
    windows: tuple[Window, ...]  # as they were asked for, before any rounding up
    ceil_mode: bool
    count_padding: bool

    def infer(self, x: Tensor) -> Spec:
        return output_spec(x, x.shape[1], self._rounded())

    def expand(self, x: Tensor) -> Tensor:
        counts = np.ones((), np.int64)
        for along in self._counts():
            counts = np.multiply.outer(counts, along[:1] if (along == along[0]).all() else along)
        shares = as_tensor(x.graph, self.name, 1 / np.maximum(counts, 1))
        sums = Pool("sum", self._rounded())(x)
        return Elementwise(formula_named("multiply"), x.dtype)(sums, shares)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        for axis, (window, counts) in enumerate(zip(self._rounded(), self._counts()), 2):
            if window != Window(window.size):
                shares = 1 / np.maximum(counts, 1)
                grad = spread_over_windows(grad, axis, window, shares, sums_along)
        return grad

    def _counts(self) -> Iterator[Ints]:
        """Along each axis, how many taps of each window count toward its size."""
        for asked, window in zip(self.windows, self._rounded()):
            starts = np.arange(window.outputs) * window.stride - window.before
            edges = (
                (-asked.before, asked.size + asked.after) if self.count_padding else (0, asked.size)
            )
            first, end = (
                np.clip(-((starts - edge) // window.dilation), 0, window.kernel) for edge in edges
            )
            yield end - first

    def _rounded(self) -> tuple[Window, ...]:
        return rounded(self.windows, self.ceil_mode)


def max_pool(
    x: Tensor,
    kernel: Sizes,
    strides: Sizes | None = None,
    padding: Any = 0,
    dilations: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`strides` default to the kernel. With `ceil_mode` a last, partial window counts too."""
    windows = checked_windows("max_pool", x, kernel, strides, padding, dilations, ceil_mode)
    if x.ndim == 5:
        return VolumePool(max_pool, windows, (("ceil_mode", bool(ceil_mode)),))(x)
    return Pool("max", rounded(windows, ceil_mode))(x)


def average_pool(
    x: Tensor,
    kernel: Sizes,
    strides: Sizes | None = None,
    padding: Any = 0,
    dilations: Sizes = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """As `max_pool`. The padding counts toward a window's size only with `count_padding`."""
    asked = checked_windows("average_pool", x, kernel, strides, padding, dilations, ceil_mode)
    require_float("average_pool", x=x)
    if x.ndim == 5:
        flags = ("ceil_mode", bool(ceil_mode)), ("count_padding", bool(count_padding))
        return VolumePool(average_pool, asked, flags)(x)
    return AveragePool(asked, bool(ceil_mode), bool(count_padding))(x)
