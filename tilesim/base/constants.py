"""The values of a graph's constants, which need not be at hand until a plan runs."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np

from tilesim.base.dtypes import Array

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Deferred:
    """`make(*operands)`, which reads or works out an array each time that it is needed."""

    make: Callable[..., Array]
    operands: tuple[Values, ...] = ()


Values: TypeAlias = Array | Deferred


def resolved(values: Values) -> Array:
    """Without recursion, and keeping an array only while something still needs it."""
    if not isinstance(values, Deferred):
        return values
    order = list(graphlib.TopologicalSorter(_needs(values)).static_order())
    last_use = {operand: each for each in order for operand in _deferred_operands(each)}
    made: dict[Deferred, Array] = {}
    for each in order:
        made[each] = each.make(*(made[x] if isinstance(x, Deferred) else x for x in each.operands))
        for operand in _deferred_operands(each):
            if last_use[operand] is each:
                del made[operand]
    return made[values]


def _deferred_operands(values: Deferred) -> set[Deferred]:
    return {operand for operand in values.operands if isinstance(operand, Deferred)}


def _needs(values: Deferred) -> dict[Deferred, set[Deferred]]:
    needs: dict[Deferred, set[Deferred]] = {}
    waiting = [values]
    while waiting:
        if (each := waiting.pop()) not in needs:
            needs[each] = _deferred_operands(each)
            waiting += needs[each]
    return needs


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
