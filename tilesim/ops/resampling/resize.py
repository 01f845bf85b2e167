"""Resize, by the rules of ONNX's op of that name, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilesim.base import dtypes, limits
from tilesim.base.dtypes import FLOAT, Array, Ints
from tilesim.base.errors import Error, unknown
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.operands import require_float, tensor
from tilesim.ops.resampling.taps import resample, weighted
from tilesim.ops.views.axes import broadcast_to, distinct_axes, expand_dims, reshape
from tilesim.ops.views.slices import along, index, pad

MODES = ("nearest", "linear", "cubic")
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
ASPECTS = ("stretch", "not_larger", "not_smaller")
FLOAT_ERROR = 2**-24  # by which a scale in float32, such as 0.7, may fall short
LONGEST_AXIS = 2**24  # each output has a row in a table
# Each repeat multiplies a view's boxes.
MOST_REPEATS_AS_A_VIEW = 2


class Stretch(NamedTuple):
    """What becomes of one axis."""

    axis: int
    outputs: int
    scale: float
    start: float  # of the region, as shares of the axis
    end: float


@dataclass(frozen=True)
class Resize(Composite):
    stretches: tuple[tuple[int, int, float, float, float], ...]  # each a Stretch, as files hold it
    mode: str
    coordinates: str
    rounding: str
    cubic_coefficient: float
    exclude_outside: bool
    antialias: bool
    fill: float

    def infer(self, x: Tensor) -> Spec:
        sizes = {axis: outputs for axis, outputs, *_ in self.stretches}
        return Spec(tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape)), x.dtype)

    def expand(self, x: Tensor) -> Tensor:
        spec = self.infer(x)
        if not spec.size:
            return reshape(index(x, slice(0)), spec.shape)
        borders = [(0, 0)] * x.ndim
        # Axes that shrink go first, and leave less work for the others.
        for stretch in sorted(map(Stretch._make, self.stretches), key=lambda each: each.scale):
            axis, size = stretch.axis, x.shape[stretch.axis]
            places = self._places(stretch, size)
            if self.coordinates == "tf_crop_and_resize":
                inside = (places >= 0) & (places <= size - 1)
                before = int(inside.argmax())
                places = places[inside]
                borders[axis] = before, stretch.outputs - before - len(places)
            if self.mode == "nearest":
                # In float32, a place that a scale such as 0.6 just misses is whole again.
                nearest = ROUNDINGS[self.rounding](places.astype(FLOAT)).clip(0, size - 1)
                x = _picked(x, axis, nearest.astype(np.int64))
            else:
                x = self._interpolated(x, stretch, places)
        return pad(x, borders, constant_values=self.fill)

    def _places(self, stretch: Stretch, size: int) -> Array:
        """Where each output lies along the input."""
        _, outputs, scale, start, end = stretch
        o = np.arange(outputs, dtype=np.float64)
        if self.coordinates == "asymmetric":
            return o / scale
        if self.coordinates == "tf_half_pixel_for_nn":
            return (o + 0.5) / scale
        if self.coordinates == "tf_crop_and_resize" and outputs == 1:
            return o + (start + end) * (size - 1) / 2
        if self.coordinates in ("align_corners", "tf_crop_and_resize"):
            return o * (end - start) * (size - 1) / max(outputs - 1, 1) + start * (size - 1)
        if self.coordinates == "pytorch_half_pixel" and outputs == 1:
            return o
        if self.coordinates == "half_pixel_symmetric":
            return size / 2 * (1 - outputs / (scale * size)) + (o + 0.5) / scale - 0.5
        return (o + 0.5) / scale - 0.5

    def _interpolated(self, x: Tensor, stretch: Stretch, places: Array) -> Tensor:
        size = x.shape[stretch.axis]
        narrowing = min(stretch.scale, 1) if self.antialias else 1
        if narrowing == 1 and np.array_equal(places, np.arange(size)):
            return x
        reach = math.ceil((1 if self.mode == "linear" else 2) / narrowing)
        inputs = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
        weights = self._filter(np.abs(inputs - places[:, None]) * narrowing)
        if self.exclude_outside:
            weights[(inputs < 0) | (inputs >= size)] = 0
        totals = weights.sum(axis=1, keepdims=True)
        weights /= np.where(totals == 0, 1, totals)
        outputs = np.indices(inputs.shape)[0]
        return weighted(x, stretch.axis, len(places), outputs, inputs.clip(0, size - 1), weights)

    def _filter(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_coefficient
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (distance - 1) * (distance - 2) ** 2
        return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _picked(x: Tensor, axis: int, picks: Ints) -> Tensor:
    """A view where the picks are evenly spaced, or take each input a few times."""
    size, steps = x.shape[axis], np.unique(np.diff(picks))
    if not len(picks):
        return index(x, along(axis, slice(0)))
    if len(steps) <= 1 and (steps > 0).all():
        return index(x, along(axis, slice(picks[0], picks[-1] + 1, steps.max(initial=1))))
    repeats = len(picks) // size
    if repeats <= MOST_REPEATS_AS_A_VIEW and np.array_equal(picks, np.arange(size).repeat(repeats)):
        outer, inner = x.shape[:axis], x.shape[axis + 1 :]
        repeated = broadcast_to(expand_dims(x, axis + 1), (*outer, size, repeats, *inner))
        return reshape(repeated, (*outer, len(picks), *inner))
    return resample(x, axis, picks)


def resize(
    x: Tensor,
    sizes: int | Sequence[int] | None = None,
    scales: float | Sequence[float] | None = None,
    mode: str = "nearest",
    *,
    axes: Sequence[int] | None = None,
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    aspect: str = "stretch",
    cubic_coefficient: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    region: Sequence[Sequence[float]] | None = None,
    fill: float = 0,
) -> Tensor:
    """Give `axes`, by default all after N and C, new `sizes`, or multiply theirs by `scales`."""
    for what, given, known in (
        ("mode", mode, MODES),
        ("coordinates", coordinates, COORDINATES),
        ("rounding", rounding, tuple(ROUNDINGS)),
        ("aspect", aspect, ASPECTS),
    ):
        if not isinstance(given, str) or given not in known:
            raise unknown(f"resize {what}", given, known)
    rank = tensor("resize", x).ndim
    if mode != "nearest":
        require_float("resize", x=x)
    listed = limits.integers(range(2, rank) if axes is None else axes, "resize: the axes")
    if not distinct_axes("resize", listed, rank):
        raise Error(f"resize: {x.name!r} {x.shape} has no axis after N and C; name some in `axes`")
    listed = tuple(axis % rank for axis in listed)
    outputs, factors = _new_sizes(x, listed, sizes, scales, aspect)
    if (region is None) == (coordinates == "tf_crop_and_resize"):
        raise Error("resize: `region` and coordinates='tf_crop_and_resize' need each other")
    ends = _for_each_axis((0, 1) if region is None else region, "region", (len(listed), 2))
    outside = dtypes.converted(limits.real(fill, "resize: fill"), x.dtype, "resize: fill")
    return Resize(
        tuple(map(Stretch, listed, outputs, factors, *ends.T.tolist())),
        mode,
        coordinates,
        rounding,
        limits.real(cubic_coefficient, "resize: cubic_coefficient"),
        bool(exclude_outside),
        bool(antialias),
        outside.item(),
    )(x)


def _for_each_axis(given: Any, what: str, shape: tuple[int, ...]) -> Array:
    values = dtypes.as_numbers(given, f"resize: {what}").astype(np.float64)
    if values.shape not in (shape, shape[1:]) or not np.isfinite(values).all():
        raise Error(f"resize: {what} {given!r} needs a finite entry for each of {shape[0]} axes")
    return np.broadcast_to(values, shape)


def _new_sizes(
    x: Tensor, axes: Sequence[int], sizes: Any, scales: Any, aspect: str
) -> tuple[tuple[int, ...], list[float]]:
    if (sizes is None) == (scales is None):
        raise Error("resize: give either `sizes` or `scales`")
    old = np.array([x.shape[axis] for axis in axes])
    if sizes is None:
        factors = _for_each_axis(scales, "scales", old.shape)
        if (factors <= 0).any():
            raise Error(f"resize: scales {scales!r} must be positive")
        new = np.floor(old * factors * (1 + FLOAT_ERROR))
    else:
        limits.integers(sizes, "resize: sizes", 0)
        new = _for_each_axis(sizes, "sizes", old.shape)
        factors = new / np.maximum(old, 1)
        if aspect != "stretch":
            factors[:] = factors.min() if aspect == "not_larger" else factors.max()
            new = np.floor(old * factors + 0.5)
    if new[old == 0].any():
        raise Error(f"resize: {x.name!r} {x.shape} has no values from which to make {sizes}")
    outputs = limits.integers(map(int, new), "resize: the new sizes", 0, LONGEST_AXIS)
    return outputs, factors.tolist()
