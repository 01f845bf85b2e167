"""Convolutions and pools."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilesim import ops
from tilesim.formats.torch.call import Call, Converter, Function, converts
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Tensor
from tilesim.ops.resampling.taps import weighted
from tilesim.ops.views.slices import along

Sizes = Sequence[int]


def _in_each_rank(*patterns: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for rank in (1, 2, 3):
            converts(*(pattern.format(rank) for pattern in patterns))(_with_batch(function, rank))
        return function

    return register


def _with_batch(function: Callable[..., Any], rank: int) -> Converter:
    """torch lets people leave the batch axis out."""

    @functools.wraps(function)
    def convert(c: Call, x: Tensor, *settings: Any) -> Any:
        if x.ndim == rank + 2:
            return function(c, x, *settings)
        y = function(c, x[None], *settings)
        return y[0] if isinstance(y, Tensor) else [each[0] for each in y]

    return convert


def _each_axis(x: Tensor, sizes: Sizes) -> list[int]:
    return list(sizes) * (x.ndim - 2) if len(sizes) == 1 else list(sizes)


@_in_each_rank("conv{}d")
def _conv(
    c: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Sizes = (1,),
    padding: Sizes | str = (0,),
    dilations: Sizes = (1,),
    groups: int = 1,
) -> Tensor:
    dilations = _each_axis(x, dilations)
    widths: Any = 0 if isinstance(padding, str) else _each_axis(x, padding)
    if padding == "same":
        totals = [step * (taps - 1) for step, taps in zip(dilations, weight.shape[2:])]
        widths = [(total // 2, total - total // 2) for total in totals]
    operands = c.tensor(x), c.tensor(weight), None if bias is None else c.tensor(bias)
    return ops.conv(*operands, _each_axis(x, strides), widths, dilations, groups)


@_in_each_rank("conv_transpose{}d")
def _conv_transpose(
    c: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Sizes = (1,),
    padding: Sizes = (0,),
    output_padding: Sizes = (0,),
    groups: int = 1,
    dilations: Sizes = (1,),
) -> Tensor:
    operands = c.tensor(x), c.tensor(weight), None if bias is None else c.tensor(bias)
    steps, widths, gaps, extra = (
        _each_axis(x, each) for each in (strides, padding, dilations, output_padding)
    )
    return ops.conv_transpose(*operands, steps, widths, gaps, groups, extra)


@converts("convolution", "_convolution")
def _convolution(
    c: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
    *backend_flags: bool,
) -> Tensor:
    if not is_transposed:
        return _conv(c, x, weight, bias, strides, padding, dilations, groups)
    return _conv_transpose(c, x, weight, bias, strides, padding, output_padding, groups, dilations)


@_in_each_rank("max_pool{}d", "max_pool{}d_with_indices")
def _max_pool(
    c: Call,
    x: Tensor,
    kernel: Sizes,
    strides: Sizes = (),
    padding: Sizes = (0,),
    dilations: Sizes = (1,),
    ceil_mode: bool = False,
) -> Any:
    sizes: list[Any] = [
        _each_axis(x, each) for each in (kernel, strides or kernel, padding, dilations)
    ]
    settings = *sizes, ceil_mode
    if not c.name.endswith("indices"):
        return ops.max_pool(x, *settings)
    if 1 not in c.wanted:
        return [ops.max_pool(x, *settings)]
    y, places = ops.max_pool_with_indices(x, *settings)
    return [y, ops.mod(places, math.prod(x.shape[2:]))]  # torch counts within a channel


@_in_each_rank("avg_pool{}d")
def _average_pool(
    c: Call,
    x: Tensor,
    kernel: Sizes,
    strides: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    taps, steps, widths = (_each_axis(x, each) for each in (kernel, strides or kernel, padding))
    if divisor is None:
        return ops.average_pool(x, taps, steps, widths, 1, ceil_mode, count_padding)
    if ceil_mode:
        raise Unsupported("divisor_override is not supported with ceil_mode")
    return ops.average_pool(x, taps, steps, widths, 1, False, True) * (math.prod(taps) / divisor)


def _bins(size: int, count: int) -> list[range]:
    return [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]


def _even_kernel(x: Tensor, sizes: Sizes) -> list[int] | None:
    pairs = list(zip(x.shape[2:], sizes))
    return None if any(old % new for old, new in pairs) else [old // new for old, new in pairs]


@_in_each_rank("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d")
def _adaptive_average_pool(c: Call, x: Tensor, sizes: Sizes) -> Tensor:
    if set(sizes) == {1}:
        return ops.mean(x, range(2, x.ndim), keepdims=True)
    if kernel := _even_kernel(x, sizes):
        return x if set(kernel) == {1} else ops.average_pool(x, kernel)
    for axis, count in enumerate(sizes, 2):
        bins = _bins(x.shape[axis], count)
        lengths = np.array([len(each) for each in bins])
        outputs = np.repeat(np.arange(count), lengths)
        x = weighted(x, axis, count, outputs, np.concatenate(bins), 1 / lengths[outputs])
    return x


@_in_each_rank("adaptive_max_pool{}d")
def _adaptive_max_pool(c: Call, x: Tensor, sizes: Sizes) -> Any:
    kernel = _even_kernel(x, sizes)
    if 1 in c.wanted:
        if kernel is None:
            raise Unsupported("its indices are supported only where the sizes divide the input's")
        y, places = ops.max_pool_with_indices(x, kernel)
        return [y, ops.mod(places, math.prod(x.shape[2:]))]
    if kernel is not None:
        return [ops.max_pool(x, kernel)]
    for axis, count in enumerate(sizes, 2):
        parts = (x[along(axis, slice(b.start, b.stop))] for b in _bins(x.shape[axis], count))
        x = ops.concat([ops.max(part, axis, keepdims=True) for part in parts], axis)
    return [x]
