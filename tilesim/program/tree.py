"""The shape of a program: a Sequence of steps, Repeats and Calls, and perhaps a Pipeline.

A fragment has the same shape, with actions for leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

Leaf = TypeVar("Leaf")
Other = TypeVar("Other")


@dataclass(frozen=True, eq=False)
class Sequence(Generic[Leaf]):
    parts: tuple[Leaf | Block[Leaf], ...]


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


@dataclass(frozen=True, eq=False)
class Pipeline(Generic[Leaf]):
    """Stages that work on `count` micro-batches at once, each a beat behind the one before.

    `bodies` has a stage's work, then its link to the next stage, and so on. In a beat the stages
    work, and then their links all copy.
    """

    count: int
    chips: tuple[int, ...]  # of each stage
    bodies: tuple[Sequence[Leaf], ...]

    def order(self) -> Iterator[tuple[int, int]]:
        """The numbers of the bodies as a run meets them, each with its micro-batch."""
        beat = 0
        for stages, beats in stretches(self.count, len(self.chips)):
            for _ in range(beats):
                yield from ((2 * stage, beat - stage) for stage in stages)
                senders = (stage for stage in stages if stage + 1 < len(self.chips))
                yield from ((2 * stage + 1, beat - stage) for stage in senders)
                beat += 1


def stretches(count: int, stages: int) -> Iterator[tuple[range, int]]:
    """The stages that work, and for how many beats, as a pipeline fills, runs and drains."""
    beat = 0
    while beat < count + stages - 1:
        working = range(max(beat - count + 1, 0), min(beat + 1, stages))
        beats = count - stages + 1 if len(working) == stages else 1
        yield working, beats
        beat += beats


Block: TypeAlias = Repeat[Leaf] | Call[Leaf] | Pipeline[Leaf]
_BLOCKS = (Repeat, Call, Pipeline)


class Extent(NamedTuple):
    """Consecutive positions in the list of a tree's leaves."""

    first: int
    last: int

    def holds(self, position: int) -> bool:
        return self.first <= position <= self.last


class Outline(Generic[Leaf]):
    """A tree laid flat: each leaf once, in order, and where the loops and Calls lie."""

    def __init__(self, tree: Sequence[Leaf]) -> None:
        self.leaves: list[Leaf] = []
        self.times: list[int] = []  # how often a run executes each leaf
        self.repeats: list[Extent] = []  # a Pipeline is one too
        self.calls: list[tuple[Call[Leaf], Extent]] = []
        self.pipeline: Pipeline[Leaf] | None = None  # a program has at most one
        self.sections: list[Extent] = []  # of the pipeline's bodies
        self._add(tree, 1)

    def _add(self, tree: Sequence[Leaf], times: int) -> Extent:
        first = len(self.leaves)
        for part in tree.parts:
            if not isinstance(part, _BLOCKS):
                self.leaves.append(part)
                self.times.append(times)
            elif isinstance(part, Repeat):
                self.repeats.append(self._add(part.body, times * part.count))
            elif isinstance(part, Call):
                self.calls.append((part, self._add(part.body, times)))
            else:
                self.pipeline = part
                self.sections = [self._add(body, times * part.count) for body in part.bodies]
                self.repeats.append(Extent(self.sections[0].first, self.sections[-1].last))
        return Extent(first, len(self.leaves) - 1)

    def __iter__(self) -> Iterator[tuple[Leaf, int]]:
        return zip(self.leaves, self.times)


def bodies_of(part: Block[Leaf]) -> tuple[Sequence[Leaf], ...]:
    return part.bodies if isinstance(part, Pipeline) else (part.body,)


def rebuilt(part: Block[Leaf], change: Callable[[Sequence[Leaf]], Sequence[Other]]) -> Block[Other]:
    """The same loop or Call, with `change` of each of its bodies."""
    if isinstance(part, Pipeline):
        return Pipeline(part.count, part.chips, tuple(map(change, part.bodies)))
    if isinstance(part, Call):
        return Call(part.function, change(part.body), part.frame)
    return Repeat(part.count, change(part.body))


def mapped(tree: Sequence[Leaf], function: Callable[[Leaf], Other]) -> Sequence[Other]:
    """The same shape, with `function` of each leaf."""
    parts: list[Other | Block[Other]] = []
    for part in tree.parts:
        if isinstance(part, _BLOCKS):
            parts.append(rebuilt(part, lambda body: mapped(body, function)))
        else:
            parts.append(function(part))
    return Sequence(tuple(parts))


def inlined(tree: Sequence[Leaf]) -> Iterator[Leaf | Repeat[Leaf] | Pipeline[Leaf]]:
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
        elif isinstance(part, Pipeline):
            for body, _ in part.order():
                yield from executed(part.bodies[body])
        else:
            yield part
