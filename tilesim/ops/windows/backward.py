"""The convolutions of a backward pass, which have no zeros put between their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilesim.graph.tensor import Tensor
from tilesim.ops.views.axes import reshape, transpose
from tilesim.ops.views.slicing import index
from tilesim.ops.windows.volumes import sliding
from tilesim.ops.windows.window import Window

Convolve = Callable[..., Tensor]  # `ops.conv`, whose own gradient is made here


def convolved_to(
    sizes: Sequence[int],
    conv: Convolve,
    x: Tensor,
    weight: Tensor,
    windows: Sequence[Window],
    groups: int,
) -> Tensor:
    """A result of these `sizes`: the ends of `x` are cut or padded, whatever `after` says."""
    fitted = []
    for window, outputs in zip(windows, sizes):
        end = max((outputs - 1) * window.stride + window.reach - window.before, 0)
        fitted.append(replace(window, size=min(window.size, end), after=max(end - window.size, 0)))
    x = index(x, (..., *(slice(window.size) for window in fitted)))
    y = conv(x, weight, groups=groups, **sliding(fitted))
    return index(y, (..., *(slice(size) for size in sizes)))  # if the padding alone gave more


def weight_gradient(
    conv: Convolve, x: Tensor, grad: Tensor, windows: Sequence[Window], groups: int
) -> Tensor:
    """Batch and channels trade places, and `grad`, dilated by the stride, is the kernel."""
    batch, channels, *field = x.shape
    grouped = reshape(x, (batch, groups, channels // groups, *field))
    images = reshape(_traded(grouped, 2), (channels // groups, groups * batch, *field))
    swapped = [
        replace(window, kernel=outputs, stride=window.dilation, dilation=window.stride)
        for window, outputs in zip(windows, grad.shape[2:])
    ]
    kernel = [window.kernel for window in windows]
    return _traded(convolved_to(kernel, conv, images, _traded(grad, 1), swapped, groups), 1)


def bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum([0, *range(2, grad.ndim)])


def _traded(x: Tensor, axis: int) -> Tensor:
    """With the first axis and another in each other's places."""
    return transpose(x, [axis, *range(1, axis), 0, *range(axis + 1, x.ndim)])
