"""A program: a tree of steps over variables with real addresses."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilesim.base.constants import Values
from tilesim.base.dtypes import DType, Ints
from tilesim.base.limits import Shape
from tilesim.hardware.target import Target
from tilesim.program import tree
from tilesim.program.actions import Action, Link, Preload
from tilesim.program.variables import Value, Variable


@dataclass(frozen=True)
class Purpose:
    """What a step is for, in the user's names."""

    op: str  # the type of the op that the user wrote
    name: str  # the tensor that this op makes
    part: str = ""  # the type of the op inside it that the step serves, if it was expanded
    scope: str = ""
    inputs: tuple[str, ...] = ()  # the tensors that the step's own op takes
    input_shapes: tuple[Shape, ...] = ()
    function: Hashable = None  # the same for steps that together may become a Call
    chip: int = 0  # for a link, the one that receives


@dataclass(eq=False, slots=True)  # not frozen, since those are slower to make
class Step:
    action: Action
    variables: Sequence[int]  # the variable at each slot
    purpose: Purpose

    @property
    def label(self) -> str:
        return f"{self.purpose.op} {self.purpose.name!r}"

    @property
    def chips(self) -> tuple[int, ...]:
        if isinstance(self.action, Link):
            return self.action.sender, self.action.receiver
        return (self.purpose.chip,)

    @property
    def reads(self) -> list[int]:
        return [self.variables[slot] for slot in self.action.reads]

    @property
    def writes(self) -> list[int]:
        return [self.variables[slot] for slot in self.action.writes]

    def tensor_behind(self, value: Value) -> str:
        return self.purpose.name if value.origin is None else self.purpose.inputs[value.origin]

    def shape_behind(self, value: Value) -> Shape:
        """The shape of the tensor that a value is a reshape of."""
        return value.shape if value.origin is None else self.purpose.input_shapes[value.origin]


@dataclass(frozen=True, eq=False)
class Remote:
    """A constant or a state in Streaming Memory, with its first values."""

    shape: Shape
    dtype: DType
    values: Values
    is_state: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def rebound(body: tree.Sequence[Step], new: Mapping[int, int]) -> tree.Sequence[Step]:
    """The same steps, with some variables in the place of others."""
    lists: dict[int, Sequence[int]] = {}  # the steps of one op share theirs

    def changed(step: Step) -> Step:
        old = step.variables
        if id(old) not in lists:
            lists[id(old)] = old if new.keys().isdisjoint(old) else [new.get(x, x) for x in old]
        return step if lists[id(old)] is old else Step(step.action, lists[id(old)], step.purpose)

    return tree.mapped(body, changed)


@dataclass(frozen=True, eq=False)
class Draft:
    """A program before it has addresses."""

    target: Target
    variables: Sequence[Variable]
    body: tree.Sequence[Step]
    constants: Sequence[tuple[Step, Values]]  # streamed in once, before the first run
    preloads: Sequence[tuple[Preload, Step]]  # each with a step that binds its slots
    io_tiles: int  # beside the target's own, on each chip
    members: int  # that each run it, on chips of their own
    remote: Mapping[str, Remote]


@dataclass(frozen=True, eq=False)
class Program(Draft):
    steps: Sequence[Step]  # the leaves of the body, each once
    times: Sequence[int]  # how often a run executes each
    first_use: Ints
    last_use: Ints
    addresses: Sequence[Ints]  # of each variable, on each tile of its chip
    # These two go over the tiles of all chips.
    code: dict[str, Ints]  # the bytes of the stack and of each kind of code
    tile_bytes: Ints


def joined(programs: Sequence[Program]) -> Program:
    """Programs with the same variables, one after another. This is for the host's bookkeeping."""
    if len(programs) == 1:
        return programs[0]
    starts = np.cumsum([0, *(len(each.steps) for each in programs)])
    first, last = (
        np.full_like(programs[0].first_use, starts[-1]),
        -np.ones_like(programs[0].last_use),
    )
    for start, each in zip(starts, programs):
        is_used = each.first_use <= each.last_use
        first = np.where(is_used, np.minimum(first, start + each.first_use), first)
        last = np.where(is_used, start + each.last_use, last)
    remote = {each: None for program in programs for each in program.remote.values()}
    return replace(
        programs[0],
        body=tree.Sequence(tuple(part for each in programs for part in each.body.parts)),
        constants=[x for each in programs for x in each.constants],
        preloads=[x for each in programs for x in each.preloads],
        remote={str(number): each for number, each in enumerate(remote)},
        steps=[x for each in programs for x in each.steps],
        times=[x for each in programs for x in each.times],
        first_use=first,
        last_use=last,
    )
