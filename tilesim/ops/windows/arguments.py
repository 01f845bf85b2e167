"""The arguments and the shapes that convolution and pooling have in common."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.grid import Arrangement
from tilesim.ops.operands import tensor
from tilesim.ops.windows.window import Window

Sizes = int | Sequence[int]
LONGEST_WINDOW = 2**24


def channels_first(shape: Shape, form: Shape) -> Arrangement:
    groups, batch, y, x, channels = form
    return Arrangement(shape, (batch, groups, channels, y, x), (1, 0, 3, 4, 2), form)


def output_spec(x: Tensor, channels: int, windows: Sequence[Window]) -> Spec:
    return Spec((x.shape[0], channels, *(window.outputs for window in windows)), x.dtype)


def _rounded_up(window: Window) -> Window:
    """More padding after, for one more window, if that would start before the padding."""
    slack = window.size + window.before + window.after - window.reach
    if math.ceil(slack / window.stride) * window.stride >= window.size + window.before:
        return window
    return replace(window, after=window.after + -slack % window.stride)


def rounded(windows: tuple[Window, ...], ceil: object) -> tuple[Window, ...]:
    return tuple(map(_rounded_up, windows)) if ceil else windows


def checked_windows(
    op: str,
    x: Tensor,
    kernel: Sizes,
    strides: Any,
    padding: Any,
    dilations: Sizes,
    ceil: bool = False,
) -> tuple[Window, ...]:
    if tensor(op, x).ndim not in (3, 4, 5):
        raise Error(f"{op}: {x.name!r} has shape {x.shape}; it must be [N, C] and 1 to 3 more axes")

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
    for window in rounded(windows, ceil):
        if window.outputs < 1:
            raise Error(
                f"{op}: a window of {window.reach} does not fit the padded {x.name!r} {x.shape}"
            )
    return windows
