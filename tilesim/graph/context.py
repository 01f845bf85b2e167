"""What a node takes from the `with` blocks that it is made in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Written(NamedTuple):
    """An op as the user wrote it: its type, and the name of its first result."""

    op: str
    name: str

    @property
    def label(self) -> str:
        return f"{self.op} {self.name!r}"


@dataclass(frozen=True, eq=False)
class Loop:
    """Consecutive nodes in the same loop run `count` times."""

    count: int


class Place(NamedTuple):
    """Where a tensor is made, once a graph is spread over chips."""

    chip: int = 0
    stage: int | None = None  # of the pipeline, if it is made for each micro-batch


@dataclass(frozen=True)
class Context:
    prefix: str = ""  # of the names that are made up for results
    scope: str = ""  # the path of the layer, by which profiles group ops
    folds: bool = False  # whether the node may be worked out on the host, if it takes constants
    part_of: Written | None = None  # the op that a pass made the node for
    function: Written | None = None  # the op whose steps, this node's too, may be one Call
    loops: tuple[Loop, ...] = ()  # outermost first
    # In a backward pass: the name of the forward tensor whose chip the node goes to, or "".
    serves: str | None = None
    chip: int | None = None
    # These win over the options of `compile`.
    partials: str | None = None
    memory_proportion: float | None = None
    keeps_float: bool = False

    def inside(self, outer: Context) -> Context:
        """For a node of a subgraph that is put in at `outer`."""
        return Context(
            prefix=outer.prefix + self.prefix,
            scope="/".join(filter(None, (outer.scope, self.scope))),
            folds=self.folds,
            part_of=outer.part_of,
            function=outer.function,
            loops=(*outer.loops, *self.loops),
            serves=outer.serves,
            chip=self.chip if outer.chip is None else outer.chip,
            partials=self.partials or outer.partials,
            memory_proportion=self.memory_proportion or outer.memory_proportion,
            keeps_float=self.keeps_float or outer.keeps_float,
        )
