"""The convolutions of a backward pass, which have no zeros put between their operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.views.axes import reshape, transpose
from tilesim.ops.views.remap import remap
from tilesim.ops.views.slices import along, index
from tilesim.ops.windows.volumes import sliding, under_taps
from tilesim.ops.windows.window import Window

Convolve = Callable[..., Tensor]  # `ops.conv`, whose own gradient is made here
# Views of a kernel's taps repeat the input. They may come to so many times the size of both
# operands, and an axis may have so many.
MOST_GROWTH, MOST_VIEWS = 5, 32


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


@dataclass(frozen=True)
class ConvWeightGradient(Composite):
    """A convolution of `x` over the batch, whose kernel is `grad`, dilated by the stride.

    Where the forward kernel is small, the places of `grad` join the batch as summed channels, by
    views of `x`, and a plain product is left. Otherwise the last axes still slide.
    """

    conv: Convolve
    windows: tuple[Window, ...]  # of the forward pass, with at least the outputs of `grad`
    groups: int
    rearranges: bool = True  # once, and not on each of the tiles that receive a block
    shares_code = True

    def infer(self, x: Tensor, grad: Tensor) -> Spec:
        kernel = (window.kernel for window in self.windows)
        return Spec((grad.shape[1], x.shape[1] // self.groups, *kernel), x.dtype)

    def expand(self, x: Tensor, grad: Tensor) -> Tensor:
        # With one channel a group, repeating `x` costs most.
        slides = min(len(self.windows), 2) if x.shape[1] == self.groups > 1 else 0
        while slides < 2 and not _has_few_taps(x, grad, self.windows[: len(self.windows) - slides]):
            slides += 1
        sums = self._sliding(x, grad, slides) if slides else self._as_product(x, grad)
        return reshape(sums, self.infer(x, grad).shape)

    def _as_product(self, x: Tensor, grad: Tensor) -> Tensor:
        """Only `grad` is transposed, since the taps repeat `x`."""
        batch, groups, places = x.shape[0], self.groups, math.prod(grad.shape[2:])
        channels, columns = x.shape[1] // groups, grad.shape[1] // groups
        taps = reshape(_taps(x, grad, self.windows), (batch, groups, channels, places, -1))
        taps = reshape(transpose(taps, (1, 4, 2, 0, 3)), (-1, batch * places, 1))
        rows = transpose(reshape(grad, (batch, groups, columns, places)), (2, 1, 0, 3))
        rows = self._rearranged(reshape(rows, (columns, groups * batch * places, 1)))
        sums = reshape(self.conv(rows, taps, groups=groups), (columns, groups, -1))
        sums = transpose(sums, (1, 0, 2))
        return transpose(reshape(sums, (grad.shape[1], -1, channels)), (0, 2, 1))

    def _sliding(self, x: Tensor, grad: Tensor, axes: int) -> Tensor:
        """The input channels of a group, and the taps of the outer axes, become the batch."""
        outer, inner = self.windows[:-axes], self.windows[-axes:]
        batch, rows, places = x.shape[0], math.prod(grad.shape[2:-axes]), grad.shape[-axes:]
        pixels = math.prod(x.shape[-axes:])
        grouped = batch, self.groups, x.shape[1] // self.groups, rows, pixels, -1
        taps = transpose(reshape(_taps(x, grad, outer), grouped), (2, 5, 1, 0, 3, 4))
        images = reshape(taps, (-1, self.groups * batch * rows, *x.shape[-axes:]))
        kernel = transpose(reshape(grad, (batch, grad.shape[1], -1)), (1, 0, 2))
        kernel = reshape(kernel, (-1, batch * rows, *places))
        windows = [
            replace(each, kernel=size, stride=each.dilation, dilation=each.stride)
            for each, size in zip(inner, places)
        ]
        images, kernel = self._rearranged(images), self._rearranged(kernel)
        sizes = [each.kernel for each in inner]
        sums = convolved_to(sizes, self.conv, images, kernel, windows, self.groups)
        return transpose(sums, (1, 0, *range(2, sums.ndim)))

    def _rearranged(self, x: Tensor) -> Tensor:
        return remap(x) if self.rearranges else x


def _has_few_taps(x: Tensor, grad: Tensor, windows: Sequence[Window]) -> bool:
    repeats = math.prod(w.kernel * places / w.size for w, places in zip(windows, grad.shape[2:]))
    is_small = repeats * x.size <= MOST_GROWTH * (x.size + grad.size)
    return is_small and all(window.kernel <= MOST_VIEWS for window in windows)


def _taps(x: Tensor, grad: Tensor, windows: Sequence[Window]) -> Tensor:
    """The first spatial axes become those of `grad`, and their taps are new last axes."""
    for axis, window in enumerate(windows, 2):
        x = index(under_taps(x, axis, window, x.ndim), along(axis, slice(grad.shape[axis])))
    return x


def bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum([0, *range(2, grad.ndim)])
