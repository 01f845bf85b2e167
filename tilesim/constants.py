"""The values of a graph's constants, which need not be at hand until a plan runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np

from tilesim.dtypes import Array

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Deferred:
    """`make(*operands)`, which reads or works out an array each time that it is needed."""

    make: Callable[..., Array]
    operands: tuple[Values, ...] = ()


Values: TypeAlias = Array | Deferred


def resolved(values: Values) -> Array:
    made: dict[Deferred, Array] = {}

    def resolve(each: Values) -> Array:
        if not isinstance(each, Deferred):
            return each
        if each not in made:
            made[each] = each.make(*map(resolve, each.operands))
        return made[each]

    return resolve(values)


def derived(function: Callable[..., Array], *operands: Values) -> Values:
    """`function` of the operands' arrays: at once if they are all at hand, and else when needed."""
    result = Deferred(function, operands)
    if any(isinstance(operand, Deferred) for operand in operands):
        return result
    return resolved(result)


def distinct(array: Array) -> Array:
    """The array with each axis that only repeats cut to size 1."""
    return np.asarray(array[tuple(slice(None if stride else 1) for stride in array.strides)])


class Constants(Mapping[Key, Array]):
    """Looking a constant up gives its array. `held` has the values without resolving them."""

    def __init__(self) -> None:
        self.held: dict[Key, Values] = {}

    def __getitem__(self, key: Key) -> Array:
        return resolved(self.held[key])

    def __contains__(self, key: object) -> bool:
        return key in self.held

    def __iter__(self) -> Iterator[Key]:
        return iter(self.held)

    def __len__(self) -> int:
        return len(self.held)
