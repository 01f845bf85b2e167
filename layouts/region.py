"""Region: a set of a tensor's elements, with no place on any tile."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tilesim.base import limits
from tilesim.base.limits import Shape
from tilesim.layouts import table, unions
from tilesim.layouts.differences import without
from tilesim.layouts.layout import Layout
from tilesim.layouts.table import HOME, STRIDE


class Region:
    """Disjoint strided boxes. They are kept as a layout, so view steps serve both."""

    def __init__(self, boxes: Layout) -> None:
        rows = boxes.rows.copy()
        rows[:, HOME] = 0
        rows[:, :, STRIDE] = 0
        self.boxes = Layout(boxes.shape, rows, 1)

    @classmethod
    def of(cls, shape: Sequence[int], index: Sequence[Any] = ()) -> Region:
        """The elements of a tensor of `shape` that `index` selects; all of them by default."""
        sizes = limits.checked_shape(shape)
        whole = _whole(sizes)
        return cls(whole.boxes.slice(index).unslice(index, sizes)) if index else whole

    @property
    def shape(self) -> Shape:
        return self.boxes.shape

    @property
    def size(self) -> int:
        return self.boxes.elements

    @property
    def is_whole(self) -> bool:
        return self.size == math.prod(self.shape)

    def ranges(self) -> list[tuple[range, ...]]:
        """Each box, as the indices that it holds on each axis."""
        return [
            tuple(range(start, start + (n - 1) * step + 1, step) for start, n, step, _ in row)
            for row in self.boxes.rows[:, :HOME].tolist()
        ]

    def mapped(self, step: Callable[[Layout], Layout]) -> Region:
        """The region after a view step, such as `lambda boxes: boxes.reverse([0])`."""
        moved = Region(step(self.boxes))
        return Region.of(moved.shape) if len(moved.boxes.rows) > 1 and moved.is_whole else moved

    def __repr__(self) -> str:
        return f"Region(shape={self.shape}, {self.size} elements in {len(self.boxes.rows)} boxes)"

    def __eq__(self, other: object) -> bool:
        return self.boxes == other.boxes if isinstance(other, Region) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.boxes)

    def __and__(self, other: Region) -> Region:
        return Region(self.boxes.within(other.boxes))

    def __or__(self, other: Region) -> Region:
        return self.mapped(lambda boxes: unions.union([boxes, (other - self).boxes]))

    def __sub__(self, other: Region) -> Region:
        shared = (self & other).size
        if shared == 0:
            return self
        if shared == self.size:
            return Region(Layout(self.shape, table.blank(0, len(self.shape)), 1))
        return Region(Layout(self.shape, without(self.boxes.rows, other.boxes.rows), 1))


@functools.lru_cache(maxsize=1024)
def _whole(shape: Shape) -> Region:
    return Region(Layout(shape, table.whole(shape), 1))
