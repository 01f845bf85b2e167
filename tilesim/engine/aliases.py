"""Copies that a run can do without, because their readers may as well read the original."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.kernels import copies
from tilesim.program.actions import Compute, VertexCall
from tilesim.program.program import Program, Step
from tilesim.program.tree import Extent
from tilesim.program.variables import Whole

LOADING = -1  # the position of a write before the first run


class Aliases:
    """None at all: every variable has its own bytes, on each of its tiles."""

    def owner(self, variable: int) -> int:
        """The variable whose bytes this one uses."""
        return variable

    def leaders(self, variable: int) -> Ints | None:
        """For each tile, the tile whose bytes it reads in place of a multicast's copy."""
        return None

    def spares(self, step: Step, call: VertexCall) -> bool:
        return False

    def keeps_on_leaders(self, variable: int, leaders: Ints) -> bool:
        """Offer to leave out the multicast of a variable from these tiles. Says if it may be."""
        return False


class SafeAliases(Aliases):
    """Those that can change no value: for the copies around a Call, and for multicasts."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._owners: dict[int, int] = {}
        self._leaders: dict[int, Ints] = {}
        self._spared: set[tuple[Step, VertexCall]] = set()
        # The rest go by owner.
        uses = zip(program.first_use.tolist(), program.last_use.tolist())
        self.lifetimes = {v: Extent(*use) for v, use in enumerate(uses) if use[0] <= use[1]}
        self._writes: dict[int, list[int]] = defaultdict(list)

        for step, _ in program.constants:
            self._note_writes(step.writes, LOADING)
        for preload, step in program.preloads:
            self._note_writes([step.variables[preload.destination.slots[0]]], LOADING)
        for position, step in enumerate(program.steps):
            self._note_writes(may_write(step), position)
        for position, step in enumerate(program.steps):
            for call in _calls(step):
                ends = [each for each in (*call.inputs, *call.outputs) if isinstance(each, Whole)]
                if call.vertex is copies.mirror and len(ends) == 2:
                    source, copy = (step.variables[each.slot] for each in ends)
                    if self._may_join(self.owner(source), copy, position):
                        self._join(self.owner(source), copy, position)
                        self._spared.add((step, call))

    def owner(self, variable: int) -> int:
        return self._owners.get(variable, variable)

    def leaders(self, variable: int) -> Ints | None:
        return self._leaders.get(self.owner(variable))

    def spares(self, step: Step, call: VertexCall) -> bool:
        return (step, call) in self._spared

    def keeps_on_leaders(self, variable: int, leaders: Ints) -> bool:
        owner = self.owner(variable)
        sizes = self._program.variables[owner].bytes
        if len(self._writes[owner]) > 1 or not np.array_equal(sizes, sizes[leaders]):
            return False
        self._leaders[owner] = leaders
        return True

    def _note_writes(self, variables: list[int], position: int) -> None:
        for variable in variables:
            self._writes[variable].append(position)

    def _may_join(self, owner: int, copy: int, position: int) -> bool:
        """If the original dies at the copying, or if neither changes while the copy lives."""
        variables, lifetime = self._program.variables, self.lifetimes.get(copy)
        if lifetime is None or lifetime.first != position or variables[copy].kind == "always_live":
            return False
        if any(map(lifetime.holds, self._writes[owner])):
            return False
        if self.lifetimes[owner].last == position and variables[owner].kind != "always_live":
            return True
        return self._writes[copy] == [position]

    def _join(self, owner: int, copy: int, position: int) -> None:
        self._owners[copy] = owner
        first, last = self.lifetimes[owner]
        self.lifetimes[owner] = Extent(first, max(last, self.lifetimes.pop(copy).last))
        self._writes[owner] += [each for each in self._writes.pop(copy) if each != position]


def may_write(step: Step) -> list[int]:
    """Nothing keeps a user's vertex from writing to its inputs."""
    if all(call.vertex.is_built_in for call in _calls(step)):
        return step.writes
    return [*step.reads, *step.writes]


def _calls(step: Step) -> tuple[VertexCall, ...]:
    return step.action.calls if isinstance(step.action, Compute) else ()
