"""Sample pictures at points that are known only in a run."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.base.dtypes import FLOAT, INT32
from tilesim.base.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise import rounding
from tilesim.ops.elementwise.arithmetic import add, multiply, multiply_add
from tilesim.ops.elementwise.comparisons import clip, minimum
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.indexing.coordinates import gather_nd
from tilesim.ops.operands import require_float
from tilesim.ops.views.axes import reshape, transpose
from tilesim.ops.views.slices import pad

MODES = ("linear", "nearest", "cubic")
PADDINGS = ("zeros", "border", "reflection")
CUBIC = -0.75
# A column for each tap: its weight as a polynomial in the point's fraction, highest power first.
WEIGHTS = {
    "linear": np.array([[-1, 1], [1, 0]], FLOAT),
    "cubic": np.array(
        [
            [CUBIC, CUBIC + 2, -CUBIC - 2, -CUBIC],
            [-2 * CUBIC, -CUBIC - 3, 2 * CUBIC + 3, CUBIC],
            [CUBIC, 0, -CUBIC, 0],
            [0, 1, 0, 0],
        ],
        FLOAT,
    ),
}


@dataclass(frozen=True)
class GridSample(Composite):
    """`x` is [batch, channels, *sizes]. The last axis of `grid` has a point's coordinates, from -1
    to 1, with that of the last axis of `x` first."""

    mode: str
    padding: str
    align_corners: bool

    def infer(self, x: Tensor, grid: Tensor) -> Spec:
        require_float(self.name, grid=grid)
        if self.mode != "nearest":
            require_float(self.name, x=x)
        is_picture = x.ndim > 2 and 0 not in x.shape[2:]
        if not is_picture or grid.shape[:1] + grid.shape[-1:] != (x.shape[0], x.ndim - 2):
            raise Error(
                f"{self.name}: {x.name!r} {x.shape} must be [batch, channels, *sizes], with no size"
                f" of 0, and grid {grid.name!r} {grid.shape} [batch, ..., one entry for each size]"
            )
        return Spec((*x.shape[:2], *grid.shape[1:-1]), x.dtype)

    def keeps_float(self, index: int) -> bool:
        return index == 1

    def expand(self, x: Tensor, grid: Tensor) -> Tensor:
        points = reshape(cast(grid, FLOAT), (x.shape[0], math.prod(grid.shape[1:-1]), x.ndim - 2))
        places = [
            multiply_add(points[..., -1 - axis], (size - self.align_corners) / 2, (size - 1) / 2)
            for axis, size in enumerate(x.shape[2:])
        ]
        return reshape(self._at(x, places), (*x.shape[:2], *grid.shape[1:-1]))

    def _at(self, x: Tensor, places: Sequence[Tensor]) -> Tensor:
        """Each of `places` is [batch, points], in pixels. The taps of each get an axis."""
        sizes, rank = x.shape[2:], len(places)
        if self.padding == "zeros":
            x = pad(x, [(0, 0), (0, 0), *[(1, 1)] * rank])
        rows, weights = [], []
        for axis, (place, size) in enumerate(zip(places, sizes)):
            taps, own = self._taps(place[..., None])
            shape = (*place.shape, *(taps.shape[-1] if each == axis else 1 for each in range(rank)))
            index, stride = self._index(taps, size), math.prod(x.shape[3 + axis :])
            rows.append(reshape(index if stride == 1 else index * stride, shape))
            weights += [] if own is None else [reshape(own, shape)]
        table = transpose(reshape(x, (*x.shape[:2], math.prod(x.shape[2:]))), (0, 2, 1))
        values = gather_nd(table, functools.reduce(add, rows)[..., None], 1)
        if weights:
            weight = cast(functools.reduce(multiply, weights), x.dtype)
            values = (values * weight[..., None]).sum(tuple(range(2, 2 + rank)))
        return transpose(reshape(values, (*places[0].shape, x.shape[1])), (0, 2, 1))

    def _taps(self, place: Tensor) -> tuple[Tensor, Tensor | None]:
        """The pixels around each place along one axis, and their weights."""
        if self.mode == "nearest":
            return rounding.round(place), None
        before, (highest, following, *others) = rounding.floor(place), WEIGHTS[self.mode]
        fraction = place - before
        weights = multiply_add(fraction, highest, following)
        for coefficients in others:
            weights = multiply_add(weights, fraction, coefficients)
        reach = len(highest) // 2
        return before + np.arange(1 - reach, 1 + reach, dtype=FLOAT), weights

    def _index(self, taps: Tensor, size: int) -> Tensor:
        if self.padding == "zeros":
            return cast(clip(taps + 1, 0, size + 1), INT32)
        if self.padding == "reflection" and size > 1:
            period = 2 * (size - self.align_corners)
            within = taps - rounding.floor(taps / period) * period
            taps = minimum(within, period - (not self.align_corners) - within)
        return cast(clip(taps, 0, size - 1), INT32)
