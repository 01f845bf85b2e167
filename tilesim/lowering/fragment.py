"""The piece of program that lowering an op gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.layouts import Layout
from tilesim.program import tree
from tilesim.program.actions import Compute, Copy, Delivery, Link, Preload, RingStep, Streaming
from tilesim.program.code import site_bytes
from tilesim.program.liveness import liveness_of
from tilesim.program.variables import Value, Variable

Work = Copy | Compute | Link | RingStep | Streaming


@dataclass(eq=False)
class Fragment:
    """One op's steps, for one way in which its inputs lie.

    The first `borrowed` slots are the inputs' variables, and `variables` fill the rest.
    """

    borrowed: int
    variables: list[Variable] = field(default_factory=list)
    body: tree.Sequence[Work] = field(default_factory=lambda: tree.Sequence(()))
    preloads: list[Preload] = field(default_factory=list)
    outputs: tuple[Value, ...] = ()
    demands: dict[int, Layout] = field(default_factory=dict)  # how the op needed each input
    copies: dict[int, int | None] = field(default_factory=dict)  # the input that a slot copies
    notes: list[str] = field(default_factory=list)  # for `explain`
    overwritable: tuple[Value, ...] = ()  # one step's operands, if the output may replace one
    overwriting_step: int = -1  # its place among the actions

    def variable(self, slot: int) -> Variable:
        return self.variables[slot - self.borrowed]

    @cached_property
    def outline(self) -> tree.Outline[Work]:
        return tree.Outline(self.body)

    @property
    def actions(self) -> list[Work]:
        return self.outline.leaves

    @cached_property
    def deliveries(self) -> list[Delivery]:
        copies = [action for action in self.actions if isinstance(action, Copy)]
        return [delivery for copy in copies for delivery in copy.deliveries]

    @cached_property
    def cycles(self) -> int:
        return sum(times * action.cost.cycles for action, times in self.outline)

    @cached_property
    def preloaded_bytes(self) -> Any:
        return sum(each.bytes for each in self.variables if each.kind == "always_live")

    @cached_property
    def code_bytes(self) -> Any:
        """What a place that has these steps pays, other than for the vertices' own code."""
        return sum(site_bytes(each, each.target.tiles).sum(axis=0) for each in self.actions)

    @cached_property
    def results(self) -> list[int]:
        """The slots of its own variables that outlive it."""
        return sorted({slot for out in self.outputs for slot in out.slots if slot >= self.borrowed})

    @cached_property
    def lifetimes(self) -> dict[int, tree.Extent]:
        """Of each slot that it touches. Its inputs are there before it, and its results after."""
        liveness = liveness_of(self.outline)
        for slot in liveness.lifetimes():
            if slot < self.borrowed:
                liveness.add(slot, "an earlier op", -1)
            elif slot in self.results:
                liveness.add(slot, "a later op", len(self.actions))
        return liveness.lifetimes()

    @cached_property
    def live_bytes(self) -> Ints:
        """What its own variables take, `[action, tile]`."""
        live = np.zeros((len(self.actions), self.actions[0].target.tiles), np.int64)
        for slot, (first, last) in self.lifetimes.items():
            if slot >= self.borrowed and self.variable(slot).kind != "always_live":
                live[first : last + 1] += self.variable(slot).bytes
        return live
