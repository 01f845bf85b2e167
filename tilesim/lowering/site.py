"""What an op knows about one use of itself while it is planned."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from tilesim.graph.graph import Spec
from tilesim.hardware.target import Target
from tilesim.layouts import Layout, Region
from tilesim.layouts.mappers import default_mapping

Result = TypeVar("Result")


@dataclass(frozen=True)
class Site:
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    target: Target
    option: Hashable  # one of the op's `options`, or None for its own choice
    memory: dict[Hashable, Any]
    preloaded: frozenset[int] = frozenset()  # constant inputs whose copies stay on the tiles
    tight: bool = False  # whether `options` should save memory, and not cycles

    def memo(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """`make()`, worked out once in a compilation for each key."""
        if key not in self.memory:
            self.memory[key] = make()
        return cast(Result, self.memory[key])

    def linear(self, spec: Spec) -> Layout:
        """The default linear mapping, from tile 0."""
        size, tiles = spec.dtype.itemsize, self.target.tiles
        key = "linear", spec.shape, size
        return self.memo(key, lambda: default_mapping(Region.of(spec.shape), tiles, size))
