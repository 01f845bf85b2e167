"""The shape of a program: a Sequence of steps, Repeats and Calls.

A fragment has the same shape, with actions for leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

Leaf = TypeVar("Leaf")
Other = TypeVar("Other")


@dataclass(frozen=True, eq=False)
class Sequence(Generic[Leaf]):
    parts: tuple[Leaf | Repeat[Leaf] | Call[Leaf], ...]


@dataclass(frozen=True, eq=False)
class Repeat(Generic[Leaf]):
    """Its body runs `count` times, and its code is there once."""

    count: int
    body: Sequence[Leaf]


class Function:
    """Code that several Calls share."""


@dataclass(frozen=True, eq=False)
class Call(Generic[Leaf]):
    """One use of a function. `body` is the function's steps, under this use's names.

    Code has its addresses built in. So the body touches only the variables of `frame`, which lie
    at the same addresses in every Call of the function; the steps around it copy in and out.
    """

    function: Function
    body: Sequence[Leaf]
    frame: tuple[int, ...]


class Extent(NamedTuple):
    """Consecutive positions in the list of a tree's leaves."""

    first: int
    last: int

    def holds(self, position: int) -> bool:
        return self.first <= position <= self.last


class Outline(Generic[Leaf]):
    """A tree laid flat: each leaf once, in order, and where the Repeats and Calls lie."""

    def __init__(self, tree: Sequence[Leaf]) -> None:
        self.leaves: list[Leaf] = []
        self.times: list[int] = []  # how often a run executes each leaf
        self.repeats: list[Extent] = []
        self.calls: list[tuple[Call[Leaf], Extent]] = []
        self._add(tree, 1)

    def _add(self, tree: Sequence[Leaf], times: int) -> Extent:
        first = len(self.leaves)
        for part in tree.parts:
            if isinstance(part, Repeat):
                self.repeats.append(self._add(part.body, times * part.count))
            elif isinstance(part, Call):
                self.calls.append((part, self._add(part.body, times)))
            else:
                self.leaves.append(part)
                self.times.append(times)
        return Extent(first, len(self.leaves) - 1)

    def __iter__(self) -> Iterator[tuple[Leaf, int]]:
        return zip(self.leaves, self.times)


def mapped(tree: Sequence[Leaf], function: Callable[[Leaf], Other]) -> Sequence[Other]:
    """The same shape, with `function` of each leaf."""
    parts: list[Other | Repeat[Other] | Call[Other]] = []
    for part in tree.parts:
        if isinstance(part, Repeat):
            parts.append(Repeat(part.count, mapped(part.body, function)))
        elif isinstance(part, Call):
            parts.append(Call(part.function, mapped(part.body, function), part.frame))
        else:
            parts.append(function(part))
    return Sequence(tuple(parts))


def inlined(tree: Sequence[Leaf]) -> Iterator[Leaf | Repeat[Leaf]]:
    """The parts in order, with each Call's body in its place."""
    for part in tree.parts:
        if isinstance(part, Call):
            yield from inlined(part.body)
        else:
            yield part


def executed(tree: Sequence[Leaf]) -> Iterator[Leaf]:
    """The leaves as a run meets them, iteration by iteration."""
    for part in inlined(tree):
        if isinstance(part, Repeat):
            for _ in range(part.count):
                yield from executed(part.body)
        else:
            yield part
