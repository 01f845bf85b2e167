"""Variables on the tiles, and the ways in which a step sees them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilesim.base.dtypes import Array, DType, Ints
from tilesim.layouts import Layout

ALIGNMENT = 8
Kind = Literal["always_live", "temporary", "exchange_buffer"]


def aligned(sizes: Ints) -> Ints:
    return (sizes + (ALIGNMENT - 1)) & -ALIGNMENT


@dataclass(eq=False, slots=True)  # not frozen, since those are slower to make
class Variable:
    name: str
    bytes: Ints  # on each tile
    kind: Kind = "temporary"
    chip: int = 0

    @property
    def tiles(self) -> slice:
        """Its chip's part of an array over the tiles of all chips."""
        return slice(self.chip * len(self.bytes), (self.chip + 1) * len(self.bytes))


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, or a part or a copy of one, as it lies in the variables at `slots`.

    The layout's buffer `k` is `slots[k]`. `origin` is the op's input that it stems from.
    """

    layout: Layout
    dtype: DType
    slots: tuple[int, ...]
    origin: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    def view(self, layout: Layout) -> Value:
        """The same memory through another layout, which keeps only the variables that it uses."""
        slots = self.slots
        if len(slots) > 1:
            used = np.bincount(layout.row_sources, minlength=len(slots)) > 0
            used[0] |= not used.any()
            if not used.all():
                layout = layout.renumbered(np.cumsum(used) - 1)
                slots = tuple(slot for slot, keep in zip(slots, used) if keep)
        return Value(layout, self.dtype, slots, self.origin)

    def transpose(self, perm: Sequence[int]) -> Value:
        return self.view(self.layout.transpose(perm))

    def reshape(self, shape: Sequence[int]) -> Value:
        return self.view(self.layout.reshape(shape))

    def whole(self, buffer: int = 0) -> Whole:
        """For a vertex that finds its own way about the variable that holds this value."""
        return Whole(self.slots[buffer], self.dtype)

    def bits(self) -> Value:
        """The same memory as unsigned integers."""
        return Value(self.layout, np.dtype(f"u{self.dtype.itemsize}"), self.slots, self.origin)


@dataclass(frozen=True, eq=False)
class Whole:
    """A vertex operand that is all of a variable's bytes on the tile."""

    slot: int
    dtype: DType


@dataclass(frozen=True, eq=False)
class Params:
    """Numbers fixed at compile time: tile `t` gets `data[starts[t]:ends[t]]`."""

    data: Array
    starts: Ints
    ends: Ints

    @classmethod
    def ragged(cls, data: Array, starts: Ints, header: Sequence[int] = ()) -> Params:
        """`header` comes before each tile's own numbers."""
        if header:
            places = np.repeat(starts[:-1], len(header))
            data = np.insert(data, places, np.tile(header, len(starts) - 1))
            starts = starts + len(header) * np.arange(len(starts))
        return cls(data, starts[:-1], starts[1:])
