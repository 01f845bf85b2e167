"""Windows in three dimensions, by way of those in two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.operands import require_float
from tilesim.ops.views.axes import expand_dims, reshape, transpose
from tilesim.ops.views.slices import along, concat, index, pad
from tilesim.ops.windows.arguments import output_spec, rounded
from tilesim.ops.windows.window import Window

DEPTH, HEIGHT = 2, 3


def sliding(windows: Sequence[Window]) -> dict[str, Any]:
    """The keywords with which `conv` and the pools make these windows."""
    return {
        "strides": [window.stride for window in windows],
        "padding": [(window.before, window.after) for window in windows],
        "dilations": [window.dilation for window in windows],
    }


def padded_along(x: Tensor, axis: int, before: int, after: int, fill: float = 0) -> Tensor:
    widths = [(before, after) if each == axis else (0, 0) for each in range(x.ndim)]
    return pad(x, widths, constant_values=fill)


def under_taps(x: Tensor, axis: int, window: Window, at: int, fill: float = 0) -> Tensor:
    """What each tap reads for each output along `axis`, as a view with the taps on a new axis."""
    padded = padded_along(x, axis, window.before, window.after, fill)
    span = (window.outputs - 1) * window.stride + 1
    parts = [
        index(padded, along(axis, slice(start, start + span, window.stride)))
        for start in range(0, window.reach, window.dilation)
    ]
    return concat([expand_dims(part, at) for part in parts], at)


def in_planes(x: Tensor, axis: int, planar: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of images, with one of the three axes joined to the batch."""
    order = [0, axis, *(other for other in range(1, x.ndim) if other != axis)]
    planes = transpose(x, order)
    y = planar(reshape(planes, (x.shape[0] * x.shape[axis], *planes.shape[2:])))
    y = reshape(y, (*planes.shape[:2], *y.shape[1:]))
    return transpose(y, [order.index(each) for each in range(x.ndim)])


@dataclass(frozen=True)
class VolumePool(Composite):
    """A box's maximum or mean is that of its planes'."""

    pool: Callable[..., Tensor]
    windows: tuple[Window, ...]
    flags: tuple[tuple[str, bool], ...]  # the pool's other keywords

    @property
    def name(self) -> str:
        return self.pool.__name__

    def infer(self, x: Tensor) -> Spec:
        require_float(self.name, x=x)
        return output_spec(x, x.shape[1], rounded(self.windows, dict(self.flags)["ceil_mode"]))

    def expand(self, x: Tensor) -> Tensor:
        depth, *plane = self.windows
        x = in_planes(x, DEPTH, lambda images: self._pooled(images, plane))
        if depth == Window(depth.size):
            return x
        return in_planes(x, HEIGHT, lambda images: self._pooled(images, [depth, Window()]))

    def _pooled(self, images: Tensor, windows: Sequence[Window]) -> Tensor:
        kernel = [window.kernel for window in windows]
        return self.pool(images, kernel, **sliding(windows), **dict(self.flags))
