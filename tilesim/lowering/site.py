"""What an op knows about one use of itself while it is planned."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, TypeVarTuple

from tilesim.base.limits import Shape
from tilesim.graph.tensor import Spec
from tilesim.hardware.target import Target
from tilesim.layouts import Layout, Region
from tilesim.layouts.mappers import default_mapping
from tilesim.lowering.memo import Memo

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Site:
    """Equal ops at equal sites are planned alike."""

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    target: Target = field(compare=False)  # one chip of it. A memo serves only one
    option: Hashable  # one of the op's `options`, or None for its own choice
    remembered: Memo = field(compare=False, repr=False)
    preloaded: frozenset[int] = frozenset()  # constant inputs whose copies stay on the tiles
    tight: bool = False  # whether `options` should save memory, and not cycles
    partials: str = "float"
    precision: str = field(default="model", compare=False)  # a memo serves only one
    memory_proportion: float = 0.6  # the share of a tile that the op's temporaries may take
    constants: Hashable = None  # what the op's `constants` gave, if the strategy uses that
    io_tiles: int = field(default=0, compare=False)  # beside the target's own

    def __hash__(self) -> int:
        """Worked out once, since a site is part of most keys of the memo."""
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(
            (self.inputs, self.outputs, self.option, self.memory_proportion, self.constants)
        )

    def changed(self, **fields: Any) -> Site:
        """The same object for the same change, since the memo then need not compare them."""
        key = tuple(fields.items())
        if key not in self._changed:
            self._changed[key] = replace(self, **fields)
        return self._changed[key]

    @cached_property
    def _changed(self) -> dict[Hashable, Site]:
        return {}

    def once(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """`function(*arguments)`, worked out once in a compilation."""
        return self.remembered.call(function, *arguments)

    def memo(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """As `once`, for a caller that vouches for its own key."""
        cell: list[Result] = self.once(_empty_cell, key)
        if not cell:
            cell.append(make())
        return cell[0]

    def linear(self, spec: Spec) -> Layout:
        """The default linear mapping, from tile 0."""
        return self.once(_linear, spec.shape, spec.dtype.itemsize, self.target.tiles)


def _empty_cell(key: Hashable) -> list[Result]:
    return []


def _linear(shape: Shape, itemsize: int, tiles: int) -> Layout:
    return default_mapping(Region.of(shape), tiles, itemsize)
