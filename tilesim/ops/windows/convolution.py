"""Convolution and its transpose, on tensors with channels first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, HALF
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.op import ByChannel, formula_named
from tilesim.ops.grid import Arrangement
from tilesim.ops.operands import as_tensor, require_float
from tilesim.ops.views.axes import reshape, transpose
from tilesim.ops.windows.arguments import (
    Sizes,
    channels_first,
    checked_windows,
    output_spec,
)
from tilesim.ops.windows.op import WindowOp
from tilesim.ops.windows.problem import Problem
from tilesim.ops.windows.transposed import ConvTranspose, Spread, conv_gradient
from tilesim.ops.windows.volumes import DEPTH, in_planes, sliding, under_taps
from tilesim.ops.windows.window import Window


@dataclass(frozen=True)
class Conv(WindowOp):
    windows: tuple[Window, ...]
    groups: int
    wide: bool = False  # whether the result of halves is float32
    shares_code = aligns_gradients = True

    def infer(self, x: Tensor, weight: Tensor) -> Spec:
        shape, dtype = output_spec(x, weight.shape[0], self.windows)
        return Spec(shape, FLOAT if self.wide else dtype)

    def form(self, site: Site) -> tuple[Problem, Sequence[Arrangement]]:
        (x, dtype), (weight, _) = site.inputs
        channels, columns = weight[1], weight[0] // self.groups
        kind = "weighted" if channels == columns == 1 < self.groups else "convolve"
        rows, across = (Window(), *self.windows)[-2:]
        sizes = self.groups, x[0], channels, columns
        problem = Problem(kind, dtype, *sizes, rows, across, self.wide, saves_code=True)
        split = self.groups, columns, channels, rows.kernel, across.kernel
        return problem, [
            channels_first(x, problem.input_shape),
            Arrangement(weight, split, (0, 3, 4, 2, 1), problem.weight_shape),
            channels_first(site.outputs[0].shape, problem.output_shape),
        ]

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return conv_gradient(conv, node, grad, index, self.windows, self.groups)


@dataclass(frozen=True)
class BiasedConv(Composite):
    """The bias is added to the sums before they are rounded, since it may bring them into range."""

    windows: tuple[Window, ...]
    groups: int
    shares_code = aligns_gradients = True

    @property
    def name(self) -> str:
        return "conv"

    def infer(self, x: Tensor, weight: Tensor, bias: Tensor) -> Spec:
        return output_spec(x, weight.shape[0], self.windows)

    def expand(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        wide = x.dtype == HALF and x.graph.context.options.partials != "half"
        sums = Conv(self.windows, self.groups, wide)(x, weight)
        by_channel = reshape(bias, bias.shape + (1,) * len(self.windows))
        return ByChannel(formula_named("add"), x.dtype)(sums, by_channel)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return conv_gradient(conv, node, grad, index, self.windows, self.groups)


@dataclass(frozen=True)
class VolumeConv(Composite):
    """The taps in depth join the input channels, so that one convolution makes every sum."""

    windows: tuple[Window, ...]
    groups: int

    @property
    def name(self) -> str:
        return "conv"

    def infer(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Spec:
        return output_spec(x, weight.shape[0], self.windows)

    def expand(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
        depth, *plane = self.windows
        batch, channels = x.shape[0], weight.shape[1]
        grouped = reshape(x, (batch, self.groups, channels, *x.shape[2:]))
        taps = under_taps(grouped, DEPTH + 1, depth, at=2)
        stacked = reshape(taps, (batch, x.shape[1] * depth.kernel, *taps.shape[4:]))
        kernel = transpose(weight, (0, 2, 1, 3, 4))
        kernel = reshape(kernel, (weight.shape[0], depth.kernel * channels, *weight.shape[3:]))
        keywords = {"bias": bias[0] if bias else None, "groups": self.groups, **sliding(plane)}
        return in_planes(stacked, DEPTH, lambda images: conv(images, kernel, **keywords))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return conv_gradient(conv, node, grad, index, self.windows, self.groups)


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
    x, weight, groups, what = _checked("conv", x, weight, groups)
    windows = checked_windows("conv", x, weight.shape[2:], strides, padding, dilations)
    if x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise Error(
            f"{what} must have channels C and [M, C / groups], with groups={groups} dividing M"
        )
    operands = x, weight, *_bias("conv", bias, x, weight.shape[0])
    if x.ndim == 5:
        return VolumeConv(windows, groups)(*operands)
    return (Conv if bias is None else BiasedConv)(windows, groups)(*operands)


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    strides: Sizes = 1,
    padding: Any = 0,
    dilations: Sizes = 1,
    groups: int = 1,
    output_padding: Sizes = 0,
) -> Tensor:
    """`x` [N, C, ...] with `weight` [C, M / groups, ...], in one to three dimensions.

    `padding` is cut from the output's ends, and `output_padding` is added after it.
    """
    name = "conv_transpose"
    x, weight, groups, what = _checked(name, x, weight, groups)
    # These windows are checked as of one tap, for a kernel need not fit the input.
    windows = checked_windows(name, x, 1, strides, padding, dilations)
    kernel = limits.integers(weight.shape[2:], f"{name}: the kernel", 1)
    if x.shape[1] != weight.shape[0] or x.shape[1] % groups:
        raise Error(f"{what} must have channels C and [C, M / groups], with {groups=} dividing C")
    extras = limits.integers(output_padding, f"{name}: output_padding", 0)
    if len(extras) not in (1, len(kernel)):
        raise Error(f"{name}: output_padding {extras} needs one entry for each of {kernel}")
    spreads = []
    for window, taps, extra in zip(windows, kernel, np.broadcast_to(extras, len(kernel)).tolist()):
        positions = (window.size - 1) * window.stride + (taps - 1) * window.dilation + 1 + extra
        outputs = positions - window.before - window.after
        if outputs < 1:
            raise Error(f"{what} give {positions} positions, and padding {padding!r} leaves none")
        spreads.append(Spread(taps, window.stride, window.dilation, window.before, outputs))
    op = ConvTranspose(conv, tuple(spreads), groups)
    return op(x, weight, *_bias(name, bias, x, weight.shape[1] * groups))


def _checked(name: str, x: Any, weight: Any, groups: int) -> tuple[Tensor, Tensor, int, str]:
    """Also the words with which a refusal starts."""
    x = as_tensor(graph_of(name, x, weight), name, x, getattr(weight, "dtype", None))
    weight = as_tensor(x.graph, name, weight, x.dtype)
    require_float(name, x=x, weight=weight)
    what = f"{name}: x {x.name!r} {x.shape} and weight {weight.name!r} {weight.shape}"
    if weight.ndim != x.ndim:
        raise Error(f"{what} must have the same rank")
    return x, weight, limits.integer(groups, f"{name}: groups", 1), what


def _bias(name: str, bias: Any, x: Tensor, channels: int) -> list[Tensor]:
    if bias is None:
        return []
    bias = as_tensor(x.graph, name, bias, x.dtype)
    require_float(name, x=x, bias=bias)
    if bias.shape != (channels,):
        raise Error(f"{name}: bias {bias.name!r} has shape {bias.shape}, not {(channels,)}")
    return [bias]
