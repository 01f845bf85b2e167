"""The structure of a graph: loops, functions, stages and transfers, each of which owns a body.

A body sees every tensor that was made before it. Passes add these; a user's graph is one body.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from tilesim.graph.context import Written
from tilesim.graph.tensor import Node


class Stream(NamedTuple):
    """Here an input comes from the host, or an output goes to it."""

    kind: Literal["input", "output"]
    name: str


@dataclass(eq=False)
class Block:
    body: list[Entry] = field(default_factory=list, init=False, repr=False)
    # These follow from the blocks around it.
    times: int = field(default=1, init=False, repr=False)  # how often a run executes its body
    is_in_loop: bool = field(default=False, init=False, repr=False)
    function: Written | None = field(default=None, init=False, repr=False)

    def add(self, inner: Block) -> None:
        self.body.append(inner)
        is_loop = isinstance(inner, Loop)
        inner.times = self.times * (inner.count if isinstance(inner, Loop) else 1)
        inner.is_in_loop = self.is_in_loop or is_loop
        inner.function = inner.written if isinstance(inner, Function) else self.function


@dataclass(eq=False)
class Loop(Block):
    count: int


@dataclass(eq=False)
class MicroBatches(Loop):
    """The loop that holds the streams."""


@dataclass(eq=False)
class Pipeline(MicroBatches):
    """Its body is a Stage, then a Transfer and a Stage for each further one."""

    @property
    def stages(self) -> list[Stage]:
        return [each for each in self.body if isinstance(each, Stage)]


@dataclass(eq=False)
class Stage(Block):
    chip: int


@dataclass(eq=False)
class Transfer(Block):
    """What crosses from one chip to another with one sync."""

    sender: int
    receiver: int


@dataclass(eq=False)
class Function(Block):
    """The parts of one op, whose code equal ops may share."""

    written: Written


Entry: TypeAlias = Node | Stream | Block


def leaves_of(entries: Iterable[Entry]) -> Iterator[Node | Stream]:
    for entry in entries:
        if isinstance(entry, Block):
            yield from leaves_of(entry.body)
        else:
            yield entry


def nodes_of(entry: Entry) -> list[Node]:
    if isinstance(entry, Node):
        return [entry]
    return [each for each in leaves_of([entry]) if isinstance(each, Node)]


def with_streams(
    entries: Sequence[Entry], inputs: Iterable[str], outputs: Iterable[str]
) -> list[Entry]:
    """Outputs show the states' old values, so they leave before the updates that end a body."""
    end = len(entries)
    while end and isinstance(last := entries[end - 1], Node) and last.writes:
        end -= 1
    return [
        *(Stream("input", name) for name in inputs),
        *entries[:end],
        *(Stream("output", name) for name in outputs),
        *entries[end:],
    ]
