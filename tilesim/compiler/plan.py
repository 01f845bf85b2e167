"""The plan that `compile` gives."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from tilesim.base import dtypes
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error, OutOfMemoryError, unknown
from tilesim.base.files import writing
from tilesim.base.halves import to_half
from tilesim.compiler.assembly import Assembly
from tilesim.compiler.explain import explain, explain_chips
from tilesim.compiler.floors import least_live_bytes
from tilesim.compiler.names import Names
from tilesim.compiler.notebook import plan_html
from tilesim.engine.engine import Engine
from tilesim.engine.host import host_bytes, require_host_memory
from tilesim.graph.tensor import Spec, Tensor
from tilesim.layouts import Layout
from tilesim.program.profile import Profile
from tilesim.strategies.gains import Saving, by_kind
from tilesim.strategies.placement import Placement
from tilesim.strategies.saved.reader import is_choices_file
from tilesim.strategies.saved.subject import subject_of
from tilesim.strategies.saved.writer import choices_text


class Plan:
    """A compiled graph: its layouts, its profile, and a way to run it."""

    def __init__(self, strategy: str, names: Names, placement: Placement, assembly: Assembly):
        self.target, self.strategy = placement.planner.target, strategy
        self.options = placement.planner.options
        self.inputs = _for_each_micro_batch(names.inputs, self.options.micro_batches)
        self.outputs = _for_each_micro_batch(names.outputs, self.options.micro_batches)
        self._names, self._placement, self._assembly = names, placement, assembly
        self.split_reasons: Callable[[], Iterable[str]] = lambda: ["The model places its own ops."]
        self._engine: Engine | None = None
        self._starting = threading.Lock()

    def __repr__(self) -> str:
        return f"Plan({self.strategy} on {self.target.name}, {self.profile!r})"

    def _repr_html_(self) -> str:
        return plan_html(self)

    @cached_property
    def profile(self) -> Profile:
        return Profile.of(self._assembly.program, partial(least_live_bytes, self._placement))

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs, and every tensor that an output needs, in the order of the schedule."""
        return [self._names.as_written(tensor) for tensor in self._placement.schedule.tensors]

    @cached_property
    def host_bytes(self) -> int:
        """The host memory that a run takes, for the tiles, the outputs and its own tables."""
        return host_bytes(self._assembly.program)

    @property
    def savings(self) -> list[Saving]:
        """What a search gained over the rule that it started from, by kind of move."""
        return by_kind(self._placement.gains)

    def layout(self, tensor: Tensor | str) -> Layout:
        return self._placement.made[self._names.find(tensor)].layout

    def chip(self, tensor: Tensor | str) -> int:
        """The chip that makes a tensor, or that first holds it."""
        return self._placement.chip_of(self._names.find(tensor))

    def explain(self, tensor: Tensor | str | None = None) -> str:
        """Who chose a tensor's layout, why, and at what cost. By default, for all free ones."""
        placement = self._placement
        if tensor is not None:
            return explain(placement, self._assembly, self._names.find(tensor))
        sections = [explain(placement, self._assembly, each) for each in placement.schedule.free]
        if self.target.chips > 1:
            sections.insert(0, explain_chips(placement, self.profile, self.split_reasons()))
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
        subject = subject_of(self._names.written, self._placement.planner)
        with writing(path) as file:
            file.write(choices_text(self._placement, self.strategy, subject).encode())

    def run(self, inputs: Mapping[str, Any], allow_overflow: bool = False) -> dict[str, Array]:
        """Run on the tiles. With `allow_overflow`, tiles grow to what the plan needs."""
        if not allow_overflow and not self.profile.fits:
            raise OutOfMemoryError(self.profile.memory.overflow())
        arrays = self._checked(inputs)
        results = self._started().run(arrays)
        return {
            name: results[name].reshape(tensor.shape).astype(tensor.dtype, copy=False)
            for name, tensor in self.outputs.items()
        }

    @property
    def states(self) -> list[str]:
        return list(self._assembly.state_streams)

    def state(self, name: Tensor | str) -> Array:
        """A copy of a state's present value."""
        states = {each.name: each for each in self._names.written.states}
        name = name.name if isinstance(name, Tensor) else name
        if name not in self._assembly.state_streams:
            raise unknown("state", name, self._assembly.state_streams)
        if self._engine is None:
            require_host_memory(self.host_bytes)
        array = self._started().read(self._assembly.state_streams[name])
        return array.astype(states[name].dtype, copy=False)

    def reset(self) -> None:
        """Put all states back to their first values."""
        with self._starting:
            self._engine = None

    def _started(self) -> Engine:
        with self._starting:
            if self._engine is None:
                self._engine = Engine(self._assembly.program)
            return self._engine

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            raise Error(
                f"run: expected a dict of arrays by input name, found {type(inputs).__name__}"
            )
        for name in inputs:
            if name not in self.inputs:
                raise unknown("input", name, self.inputs)
        arrays = {}
        for name, tensor in self.inputs.items():
            what = f"input {name!r}"
            if name not in inputs:
                raise Error(f"{what} is missing; it needs {tensor.dtype} of shape {tensor.shape}")
            arrays[name] = dtypes.as_numbers(inputs[name], what)
            if arrays[name].shape != tensor.shape:
                raise Error(
                    f"{what} has shape {arrays[name].shape}; it must have shape {tensor.shape}"
                )
        if self._engine is None:  # before any input is expanded
            require_host_memory(self.host_bytes)
        return {name: self._as_on_tiles(name, array) for name, array in arrays.items()}

    def _as_on_tiles(self, name: str, array: Array) -> Array:
        what = f"input {name!r}"
        array = dtypes.converted(array, self.inputs[name].dtype, what)
        if array.dtype != self._placement.schedule.inputs[name].dtype:
            array = to_half(array, what, may_be_mask=True)
        return np.require(array, requirements=["C", "A"])


def _for_each_micro_batch(tensors: Mapping[str, Tensor], count: int | None) -> Mapping[str, Tensor]:
    """As a run takes or gives them."""
    if count is None:
        return tensors
    return {
        name: Tensor(each.graph, each.name, Spec((count, *each.shape), each.dtype))
        for name, each in tensors.items()
    }
