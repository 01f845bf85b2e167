"""Slice, split, concat and pad."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilesim.base import dtypes, limits
from tilesim.base.errors import Error, unknown
from tilesim.base.halves import half_holds
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.layouts import Layout, Region, unions
from tilesim.layouts.mappers import default_mapping
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import ViewOp, graph_of
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.functions import promoted
from tilesim.ops.operands import tensor
from tilesim.ops.views.axes import broadcast_to, expand_dims, reshape, reverse
from tilesim.program.variables import Value

MOST_PARTS = 2**16
FIRST, LAST = slice(1), slice(-1, None)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, part)


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@dataclass(frozen=True)
class Slice(ViewOp):
    ranges: tuple[range, ...]

    def infer(self, x: Tensor) -> Spec:
        return Spec(tuple(map(len, self.ranges)), x.dtype)

    def forward(self, layout: Layout) -> Layout:
        return layout.slice(self.ranges)

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        return layout.unslice(self.ranges, site.inputs[0].shape)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        grad = reverse(grad, [axis for axis, part in enumerate(self.ranges) if part.step < 0])
        widths = []
        for axis, (part, size) in enumerate(zip(self.ranges, node.inputs[0].shape)):
            if len(part) > 1 and abs(part.step) > 1:
                grad = _spaced(grad, axis, abs(part.step))
            first = min(part[0], part[-1]) if part else 0
            widths.append((first, size - first - grad.shape[axis]))
        return pad(grad, widths)


def _spaced(x: Tensor, axis: int, step: int) -> Tensor:
    """`x` with `step - 1` zeros between its elements along an axis."""
    widths = [(0, step - 1) if a == axis + 1 else (0, 0) for a in range(x.ndim + 1)]
    shape = _resized(x.shape, axis, x.shape[axis] * step)
    zeros_after_each = reshape(pad(expand_dims(x, axis + 1), widths), shape)
    return index(zeros_after_each, along(axis, slice(1 - step)))


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, with integers, slices, `None` and `...`."""
    parts = list(key) if isinstance(key, tuple) else [key]
    rest = x.ndim - sum(part is not None and part is not ... for part in parts)
    dots = [position for position, part in enumerate(parts) if part is ...]
    if rest < 0 or len(dots) > 1:
        raise Error(f"slice: the index {key!r} has too many parts for {x.name!r} {x.shape}")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * rest
    ranges: list[range] = []
    shape = []
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        whole = range(x.shape[len(ranges)])
        try:
            if isinstance(part, bool):  # NumPy would take it for a mask
                raise TypeError
            chosen = whole[part]
        except (TypeError, IndexError, ValueError):
            raise Error(
                f"slice: {part!r} is no valid index for axis {len(ranges)} of {x.name!r} {x.shape};"
                " use an integer in range, a slice with a step other than 0, or ops.gather"
            ) from None
        if isinstance(chosen, range):
            shape.append(len(chosen))
        ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
    if ranges != [range(size) for size in x.shape]:
        x = Slice(tuple(ranges))(x)
    return reshape(x, shape)


def split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Equal sections, or the parts between the given indices."""
    axis = limits.checked_axis(axis, tensor("split", x).ndim, "split")
    size = x.shape[axis]
    if np.iterable(indices_or_sections):
        indices = list(itertools.islice(indices_or_sections, MOST_PARTS))
        if len(indices) == MOST_PARTS:
            raise Error(f"split: the indices cut {x.name!r} into more than {MOST_PARTS:,} parts")
        cuts = [0, *limits.integers(indices, "split: the indices"), size]
    else:
        sections = limits.integer(
            indices_or_sections, "split: the number of sections", 1, MOST_PARTS
        )
        if size % sections:
            raise Error(f"split: axis {axis} of {x.name!r} {x.shape} has no {sections} equal parts")
        cuts = [size // sections * i for i in range(sections + 1)]
    return [index(x, along(axis, slice(*ends))) for ends in itertools.pairwise(cuts)]


@dataclass(frozen=True)
class Concat(ViewOp):
    axis: int
    edges: tuple[int, ...]  # where each input begins along the axis, and where the last ends

    def infer(self, *xs: Tensor) -> Spec:
        return Spec(_resized(xs[0].shape, self.axis, self.edges[-1]), xs[0].dtype)

    def forward(self, *layouts: Layout) -> Layout:
        return unions.concat(layouts, self.axis)

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        return layout.slice(self._part(index))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        part: Tensor = grad[self._part(index)]
        return part

    def _part(self, index: int) -> tuple[slice, ...]:
        return along(self.axis, slice(self.edges[index], self.edges[index + 1]))


def concat(xs: Sequence[Any], axis: int = 0) -> Tensor:
    if not isinstance(xs, list | tuple):
        raise Error(f"concat: expected a list of tensors, found {type(xs).__name__}")
    graph_of("concat", *xs)
    tensors = promoted("concat", *xs)
    axis = limits.checked_axis(axis, tensors[0].ndim, "concat")
    if len(tensors) == 1:
        return tensors[0]
    first = tensors[0]
    for x in tensors:
        if x.ndim != first.ndim or _resized(x.shape, axis, 0) != _resized(first.shape, axis, 0):
            raise Error(
                f"concat: {first.name!r} {first.shape} and {x.name!r} {x.shape}"
                f" must agree on every axis but {axis}"
            )
    edges = itertools.accumulate((x.shape[axis] for x in tensors), initial=0)
    return Concat(axis, tuple(edges))(*tensors)


@dataclass(frozen=True)
class Pad(ViewOp):
    """The input, aliased, within a border that is filled at each run."""

    widths: tuple[tuple[int, int], ...]
    value: float = field(compare=False)
    bits: bytes  # tells 0.0 from -0.0, and equals itself for a NaN

    def infer(self, x: Tensor) -> Spec:
        return Spec(self._padded(x.shape), x.dtype)

    def forward(self, layout: Layout) -> Layout:
        return layout.unslice(self._inside(layout.shape), self._padded(layout.shape))

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        return layout.slice(self._inside(site.inputs[0].shape))

    def lower(self, b: Builder, x: Value) -> Value:
        inner = super().lower(b, x)
        border = b.filled(self._border(x, b.target.tiles), x.dtype, self.value, "padding")
        layout = unions.union([inner.layout, border.layout.renumbered([len(inner.slots)])])
        return Value(layout, x.dtype, inner.slots + border.slots, 0).view(layout)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        part: Tensor = grad[self._inside(node.inputs[0].shape)]
        return part

    def _border(self, x: Value, tiles: int) -> Layout:
        """On the tiles of the nearest edge, unless there is more border than input."""
        shape, inside = self._padded(x.shape), self._inside(x.shape)
        border = Region.of(shape) - Region.of(shape, inside)
        if border.size > x.layout.elements:
            return default_mapping(border, tiles, x.dtype.itemsize)
        grown = x.layout
        for axis, (before, after) in enumerate(self.widths):
            first = grown.slice(along(axis, FIRST)).broadcast(_resized(grown.shape, axis, before))
            last = grown.slice(along(axis, LAST)).broadcast(_resized(grown.shape, axis, after))
            grown = unions.concat([first, grown, last], axis)
        return grown.within(border.boxes)

    def in_half(self) -> Pad | None:
        if not half_holds(np.float32(self.value)):
            return None
        fill = np.float16(self.value)
        return Pad(self.widths, fill.item(), fill.tobytes())

    def _padded(self, shape: Shape) -> Shape:
        return tuple(size + sum(width) for size, width in zip(shape, self.widths))

    def _inside(self, shape: Shape) -> tuple[slice, ...]:
        return tuple(slice(before, before + size) for size, (before, _) in zip(shape, self.widths))


PAD_MODES = ("constant", "edge", "reflect", "wrap")
MOST_PAD_REPEATS = 4096


def pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Tensor:
    """`pad_width` is as NumPy's: a number, a (before, after) pair, or a pair for each axis."""
    rank = tensor("pad", x).ndim
    if not isinstance(mode, str) or mode not in PAD_MODES:
        raise unknown("pad mode", mode, PAD_MODES)
    try:
        pairs = np.broadcast_to(pad_width, (rank, 2)).tolist() if rank else []
    except ValueError:
        raise Error(
            f"pad: {pad_width!r} is no (before, after) for each axis of {x.shape}"
        ) from None
    widths = tuple(
        (a, b) for a, b in (limits.integers(pair, "pad: the widths", 0) for pair in pairs)
    )
    if mode != "constant":
        for axis, width in enumerate(widths):
            if any(width):
                x = _extended(x, axis, width, mode)
        return x
    value = dtypes.converted(constant_values, x.dtype, "pad: constant_values")
    if value.size != 1:
        raise Error(f"pad: constant_values must be one number, found shape {value.shape}")
    if all(width == (0, 0) for width in widths):
        return x
    return Pad(widths, value.item(), value.tobytes())(x)


def _extended(x: Tensor, axis: int, width: tuple[int, int], mode: str) -> Tensor:
    size, (before, after) = x.shape[axis], width
    if not size:
        raise Error(f"pad: axis {axis} of {x.name!r} is empty, so it has no values to repeat")
    if mode == "edge" or size == 1:
        head = broadcast_to(x[along(axis, FIRST)], _resized(x.shape, axis, before))
        tail = broadcast_to(x[along(axis, LAST)], _resized(x.shape, axis, after))
        return concat([head, x, tail], axis)
    period = x if mode == "wrap" else concat([x, x[along(axis, slice(-2, 0, -1))]], axis)
    length = period.shape[axis]
    start = -before % length
    end = start + before + size + after
    repeats = -(-end // length)
    if repeats > MOST_PAD_REPEATS:
        raise Error(
            f"pad: widths {width} repeat axis {axis} of {x.name!r} {x.shape} {repeats:,} times;"
            f" the limit is {MOST_PAD_REPEATS:,}"
        )
    return index(concat([period] * repeats, axis), along(axis, slice(start, end)))
