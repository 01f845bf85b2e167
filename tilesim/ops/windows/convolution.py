"""Convolution and pooling, in one and two dimensions, on tensors with channels first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilesim import limits
from tilesim.dtypes import FLOAT
from tilesim.errors import Error
from tilesim.graph.graph import Spec, Tensor
from tilesim.limits import Shape
from tilesim.lowering.op import graph_of
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.functions import add, cast, multiply
from tilesim.ops.grid import Arrangement
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.views.axes import reshape
from tilesim.ops.windows.op import WindowOp
from tilesim.ops.windows.problem import Problem, Window

Sizes = int | Sequence[int]
LONGEST_WINDOW = 2**24


def _activations(shape: Shape, form: Shape) -> Arrangement:
    groups, batch, y, x, channels = form
    return Arrangement(shape, (batch, groups, channels, y, x), (1, 0, 3, 4, 2), form)


def _output(x: Tensor, channels: int, windows: Sequence[Window]) -> Spec:
    return Spec((x.shape[0], channels, *(window.outputs for window in windows)), x.dtype)


@dataclass(frozen=True)
class Conv(WindowOp):
    windows: tuple[Window, ...]
    groups: int

    def infer(self, x: Tensor, weight: Tensor) -> Spec:
        return _output(x, weight.shape[0], self.windows)

    def form(self, site: Site) -> tuple[Problem, Sequence[Arrangement]]:
        (x, dtype), (weight, _) = site.inputs
        channels, columns = weight[1], weight[0] // self.groups
        kind = "weighted" if channels == columns == 1 < self.groups else "convolve"
        rows, across = (Window(), *self.windows)[-2:]
        problem = Problem(kind, dtype, self.groups, x[0], channels, columns, rows, across)
        split = self.groups, columns, channels, rows.kernel, across.kernel
        return problem, [
            _activations(x, problem.input_shape),
            Arrangement(weight, split, (0, 3, 4, 2, 1), problem.weight_shape),
            _activations(site.outputs[0].shape, problem.output_shape),
        ]


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    strides: Sizes = 1,
    padding: Any = 0,
    dilations: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`x` [N, C, H, W] with `weight` [M, C / groups, KH, KW], or the same without H and KH.

    `padding` is a number, a number for each axis, or a (before, after) pair for each axis.
    """
    graph = graph_of("conv", x, weight)
    x = as_tensor(graph, "conv", x, getattr(weight, "dtype", None))
    weight = as_tensor(graph, "conv", weight, x.dtype)
    require_float("conv", x=x, weight=weight)
    groups = limits.integer(groups, "conv: groups", 1)
    what = f"conv: x {x.name!r} {x.shape} and weight {weight.name!r} {weight.shape}"
    if weight.ndim != x.ndim:
        raise Error(f"{what} must have the same rank")
    windows = _windows("conv", x, weight.shape[2:], strides, padding, dilations)
    if x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise Error(
            f"{what} must have channels C and [M, C / groups], with groups={groups} dividing M"
        )
    if bias is not None:
        bias = as_tensor(graph, "conv", bias, x.dtype)
        require_float("conv", x=x, bias=bias)
        if bias.shape != weight.shape[:1]:
            raise Error(f"conv: bias {bias.name!r} has shape {bias.shape}, not {weight.shape[:1]}")
    y = Conv(windows, groups)(x, weight)
    return y if bias is None else add(y, reshape(bias, bias.shape + (1,) * len(windows)))


@dataclass(frozen=True)
class Pool(WindowOp):
    kind: str  # "max" or "sum"
    windows: tuple[Window, ...]

    @property
    def name(self) -> str:
        return f"{self.kind}_pool"

    def infer(self, x: Tensor) -> Spec:
        require_float(self.name, x=x)
        return _output(x, x.shape[1], self.windows)

    def form(self, site: Site) -> tuple[Problem, Sequence[Arrangement]]:
        shape, dtype = site.inputs[0]
        rows, across = (Window(), *self.windows)[-2:]
        problem = Problem(self.kind, dtype, shape[1], shape[0], y=rows, x=across)
        return problem, [
            _activations(shape, problem.input_shape),
            _activations(site.outputs[0].shape, problem.output_shape),
        ]


def max_pool(
    x: Tensor,
    kernel: Sizes,
    strides: Sizes | None = None,
    padding: Any = 0,
    dilations: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`strides` default to the kernel. With `ceil_mode` a last, partial window counts too."""
    windows = _windows("max_pool", x, kernel, strides, padding, dilations, ceil_mode)
    return Pool("max", tuple(_rounded_up(w) if ceil_mode else w for w in windows))(x)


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
    asked = _windows("average_pool", x, kernel, strides, padding, dilations, ceil_mode)
    dtype = require_float("average_pool", x=x)
    windows = tuple(_rounded_up(window) if ceil_mode else window for window in asked)
    counts = np.ones((), np.int64)
    for own, window in zip(asked, windows):
        starts = np.arange(window.outputs) * window.stride - window.before
        low, high = (-own.before, own.size + own.after) if count_padding else (0, own.size)
        first, end = (
            np.clip(-((starts - edge) // window.dilation), 0, window.kernel) for edge in (low, high)
        )
        along = end - first
        counts = np.multiply.outer(counts, along[:1] if (along == along[0]).all() else along)
    # A window's sum can overflow float16 although its mean does not.
    return cast(multiply(Pool("sum", windows)(cast(x, FLOAT)), 1 / np.maximum(counts, 1)), dtype)


def _rounded_up(window: Window) -> Window:
    """More padding after, for one more window, if that would start before the padding."""
    slack = window.size + window.before + window.after - window.reach
    if math.ceil(slack / window.stride) * window.stride >= window.size + window.before:
        return window
    return replace(window, after=window.after + -slack % window.stride)


def _windows(
    op: str,
    x: Tensor,
    kernel: Sizes,
    strides: Any,
    padding: Any,
    dilations: Sizes,
    ceil: bool = False,
) -> tuple[Window, ...]:
    if tensor(op, x).ndim not in (3, 4):
        raise Error(f"{op}: {x.name!r} has shape {x.shape}; it must be [N, C, W] or [N, C, H, W]")

    def each_axis(values: Any, what: str) -> list[Any]:
        listed = list(values) if np.iterable(values) else [values] * (x.ndim - 2)
        if len(listed) != x.ndim - 2:
            raise Error(f"{op}: {what} {values!r} needs one entry for each of {x.ndim - 2} axes")
        return listed

    named = {
        "kernel": kernel,
        "strides": kernel if strides is None else strides,
        "dilations": dilations,
    }
    columns = [
        limits.integers(each_axis(values, what), f"{op}: {what}", 1, LONGEST_WINDOW)
        for what, values in named.items()
    ]
    pads = [
        limits.integers(pad, f"{op}: padding", 0, LONGEST_WINDOW)
        for pad in each_axis(padding, "padding")
    ]
    if any(len(pad) not in (1, 2) for pad in pads):
        raise Error(f"{op}: padding {padding!r} needs a number or a pair for each axis")
    windows = tuple(
        Window(size, taps, stride, dilation, pad[0], pad[-1])
        for size, taps, stride, dilation, pad in zip(x.shape[2:], *columns, pads)
    )
    for window in windows:
        if (_rounded_up(window) if ceil else window).outputs < 1:
            raise Error(
                f"{op}: a window of {window.reach} does not fit the padded {x.name!r} {x.shape}"
            )
    return windows
