"""The plan that `compile` gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from tilesim.base.constants import resolved
from tilesim.base.dtypes import Array, DType
from tilesim.base.errors import Error, OutOfMemoryError
from tilesim.base.files import writing
from tilesim.compiler import op_choices
from tilesim.compiler.assembly import Assembly
from tilesim.compiler.explain import (
    explain,
    explain_chips,
    explain_members,
    explain_variable,
    nothing_shared_note,
)
from tilesim.compiler.floors import least_live_bytes
from tilesim.compiler.machine import Machine
from tilesim.compiler.names import Names
from tilesim.compiler.notebook import plan_html
from tilesim.compiler.printed_names import Held, variables_by_name
from tilesim.compiler.runner import Runner
from tilesim.graph.split import Split
from tilesim.graph.tensor import Tensor
from tilesim.layouts import Layout
from tilesim.program.calls import IN_FUNCTION
from tilesim.program.profile import Profile
from tilesim.strategies.gains import Saving, by_kind
from tilesim.strategies.placement import Placement
from tilesim.strategies.saved.reader import is_choices_file
from tilesim.strategies.saved.subject import subject_of
from tilesim.strategies.saved.writer import choices_text


class Plan:
    """A compiled graph: its layouts, its profile, and a way to run it."""

    def __init__(
        self,
        strategy: str,
        names: Names,
        placement: Placement,
        assembly: Assembly,
        split: Mapping[str, int],
        machine: Machine,
    ):
        self.target, self.strategy = placement.planner.whole_target, strategy
        self.options = placement.planner.options
        self._names, self._placement, self._assembly = names, placement, assembly
        self._split = split  # the chip of each op, if tilesim has chosen them
        self._runner = Runner(names, placement.schedule, assembly, self.options, machine)
        self.together: Mapping[str, Plan] = {}  # all that were compiled together, if any were
        self.inputs, self.outputs = self._runner.inputs, self._runner.outputs
        self.split_reasons: Callable[[], Iterable[str]] = lambda: ["The model places its own ops."]

    def __repr__(self) -> str:
        return f"Plan({self.strategy} on {self.target.name}, {self.profile!r})"

    def _repr_html_(self) -> str:
        return plan_html(self.profile, self.profile.target, self.strategy)

    @cached_property
    def profile(self) -> Profile:
        return Profile.of(self._assembly.program, partial(least_live_bytes, self._placement))

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs, and every tensor that an output needs, in the order of the schedule."""
        return [self._names.as_written(tensor) for tensor in self._placement.schedule.tensors]

    @property
    def host_bytes(self) -> int:
        """The host memory that a run takes, for the tiles, the outputs and its own tables."""
        return self._runner.machine.host_bytes

    @property
    def resident_bytes(self) -> tuple[int, int]:
        """Of the constants and of the states, on all chips and in Streaming Memory."""
        schedule, sizes = self._placement.schedule, [0, 0]
        for tensor in filter(schedule.is_resident, schedule.read):
            sizes[tensor in schedule.graph.states] += tensor.nbytes
        for remote in schedule.graph.spread.remote.values():
            sizes[remote.is_state] += remote.nbytes
        return self.options.members * sizes[0], self.options.members * sizes[1]

    @property
    def savings(self) -> list[Saving]:
        """What a search gained over the rule that it started from, by kind of move."""
        return by_kind(self._placement.gains)

    @property
    def started_from(self) -> str:
        """The rule over which a search made its `savings`."""
        return self._placement.rule

    def dtype(self, tensor: Tensor | str) -> DType:
        """As it is on the tiles, which the precision may have changed."""
        return self._names.find(tensor).dtype

    def layout(self, tensor: Tensor | str) -> Layout:
        """Of a tensor, or of whatever else the profile names."""
        found = self._printed(tensor)
        return found.layout if isinstance(found, Held) else self._placement.made[found].layout

    def wish(self, tensor: Tensor | str, index: int) -> Layout | None:
        """The layout that the op which makes a tensor wants for an input, if it wants any."""
        return op_choices.wish(self._placement, self._names, tensor, index)

    def splits(self, tensor: Tensor | str) -> list[Split]:
        """The ways in which the op that makes a tensor can split its work, the fastest first."""
        return op_choices.splits(self._placement, self._names, tensor)

    def _printed(self, name: Tensor | str) -> Tensor | Held:
        if isinstance(name, str) and name not in self._names:
            name = name.removesuffix(IN_FUNCTION)
            name = self._labelled.get(name, name)
            if name not in self._names and name in self._variables:
                return self._variables[name]
        return self._names.find(name)

    @cached_property
    def _labelled(self) -> dict[str, str]:
        labels = {step.label: step.purpose.name for step in self._assembly.program.steps}
        return labels | {f"constant {each.name!r}": each.name for each in self.tensors}

    @cached_property
    def _variables(self) -> dict[str, Held]:
        return variables_by_name(self._placement)

    @property
    def notes(self) -> list[str]:
        """Sentences about chips that are of no use to the plan."""
        notes = [self.profile.unused_chips_note(), nothing_shared_note(self._placement)]
        return list(filter(None, notes))

    def chip(self, tensor: Tensor | str) -> int:
        """The chip that makes a tensor, or that first holds it."""
        return self._placement.chip_of(self._names.find(tensor))

    def explain(self, tensor: Tensor | str | None = None) -> str:
        """Who chose a tensor's layout, why, and at what cost. By default, for all free ones."""
        placement = self._placement
        if tensor is not None:
            found = self._printed(tensor)
            if isinstance(found, Held):
                return explain_variable(placement, self._assembly, found)
            text = explain(placement, self._assembly, found)
            name = tensor if isinstance(tensor, str) else tensor.name
            if name != found.name and name in self._names.fates:
                return f"{name!r} {self._names.fates[name]} {found.name!r}.\n\n{text}"
            return text
        sections = [explain(placement, self._assembly, each) for each in placement.schedule.free]
        if self.profile.target.chips > 1:
            sections.insert(0, explain_chips(placement, self.profile, self.split_reasons()))
        if self.options.members > 1:
            sections.insert(0, explain_members(placement))
        free = set(placement.schedule.free)
        others = [gain.sentence for gain in placement.gains if free.isdisjoint(gain.subjects)]
        if others:
            sections.append("\n".join(others))
        if self.savings:
            lines = (f"  {saving}" for saving in self.savings)
            sections.append(
                "\n".join([f"Savings over {placement.rule!r}, by kind of move:", *lines])
            )
        return "\n\n".join(sections)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what the strategy chose. `compile` takes the file as a strategy."""
        if not is_choices_file(os.fspath(path)):
            raise Error(f"plan.save: the name of a file of choices ends in .json, unlike {path}")
        if self.together:
            raise Error("plan.save: choices are of one program, and this plan is one of several")
        subject = subject_of(self._names.folded, self._placement.planner)
        with writing(path) as file:
            file.write(choices_text(self._placement, self.strategy, subject, self._split).encode())

    def run(self, inputs: Mapping[str, Any], allow_overflow: bool = False) -> dict[str, Array]:
        """Run on the tiles. With `allow_overflow`, tiles grow to what the plan needs."""
        if not allow_overflow and not self.profile.fits:
            raise OutOfMemoryError(self.profile.memory.overflow())
        return self._runner.run(inputs)

    @property
    def states(self) -> list[str]:
        return list(self._runner.states)

    def state(self, name: Tensor | str, replica: int = 0) -> Array:
        """A copy of a state's present value."""
        return self._runner.state(name.name if isinstance(name, Tensor) else name, replica)

    def set_state(self, name: Tensor | str, array: Any, replica: int | None = None) -> None:
        """By default, of every replica."""
        self._runner.set_state(name.name if isinstance(name, Tensor) else name, array, replica)

    def weights(self) -> dict[str, Array]:
        """The trained weights as they are now, by the model's own names.

        For a torch module it is the whole `state_dict`: also what is tied, frozen or a buffer.
        """
        graph = self._names.written
        if graph.training is None:
            raise Error("plan.weights: the plan trains nothing; compile a step from ts.training")
        states = self._runner.states
        entries = {
            key: self.state(name) if name in states else resolved(first).copy()
            for key, (name, first) in graph.state_dict.items()
        }
        listed = {name for name, _ in graph.state_dict.values()}
        return entries | {x: self.state(x) for x in graph.training.weights if x not in listed}

    def reset(self) -> None:
        """Put all states back to their first values."""
        self._runner.machine.reset()

    def _check_halves_by(self, in_float32: Callable[[], Plan]) -> None:
        """For `compile`: how to plan the same graph in float32, should a run need checking."""
        self._runner.check_halves_by(lambda: in_float32()._runner)
