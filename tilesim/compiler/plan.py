"""`compile`, and the plan that it gives."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from tilesim import catalog, dtypes, usercode
from tilesim.compiler.assembly import assemble
from tilesim.compiler.explaining import explain
from tilesim.compiler.notebook import plan_html
from tilesim.dtypes import Array
from tilesim.engine.engine import Engine, require_host_memory
from tilesim.errors import Error, OutOfMemoryError, unknown
from tilesim.graph.graph import Graph, Tensor
from tilesim.hardware.target import Target, resolve_target
from tilesim.layouts import Layout
from tilesim.lowering.planner import Planner, blaming_own_ops
from tilesim.lowering.schedule import Schedule
from tilesim.program.profile import Profile
from tilesim.strategies import custom
from tilesim.strategies.custom import Strategy
from tilesim.strategies.placement import Placement
from tilesim.strategies.rules import placing
from tilesim.strategies.search import search
from tilesim.strategies.search.search import Search


class Plan:
    """A compiled graph: its layouts, its profile, and a way to run it."""

    def __init__(self, placement: Placement, strategy: str) -> None:
        self.target, self.strategy = placement.planner.target, strategy
        self.inputs: Mapping[str, Tensor] = placement.schedule.inputs
        self.outputs: Mapping[str, Tensor] = placement.schedule.outputs
        self._placement, self._assembly = placement, assemble(placement)
        self._engine: Engine | None = None
        self._starting = threading.Lock()
        placement.planner.forget()

    def __repr__(self) -> str:
        return f"Plan({self.strategy} on {self.target.name}, {self.profile!r})"

    def _repr_html_(self) -> str:
        return plan_html(self)

    @cached_property
    def profile(self) -> Profile:
        return Profile.of(self._assembly.program)

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs, and every tensor that an output needs, in the order of the schedule."""
        return list(self._placement.schedule.tensors)

    @property
    def host_bytes(self) -> int:
        """The host memory that a run takes for the tiles and the outputs."""
        outputs = sum(tensor.size * tensor.dtype.itemsize for tensor in self.outputs.values())
        return self.profile.total_bytes + outputs

    def layout(self, tensor: Tensor | str) -> Layout:
        return self._placement.made[self._placement.schedule.find(tensor)].layout

    def explain(self, tensor: Tensor | str | None = None) -> str:
        """Who chose a tensor's layout, why, and at what cost. By default, for all free ones."""
        placement = self._placement
        if tensor is not None:
            return explain(placement, self._assembly, placement.schedule.find(tensor))
        sections = [explain(placement, self._assembly, each) for each in placement.schedule.free]
        free = set(placement.schedule.free)
        others = [text for tensors, text in placement.moves if free.isdisjoint(tensors)]
        return "\n\n".join(sections + ["\n".join(others)] * bool(others))

    def run(self, inputs: Mapping[str, Any], allow_overflow: bool = False) -> dict[str, Array]:
        """Run on the tiles. With `allow_overflow`, tiles grow to what the plan needs."""
        if not allow_overflow and not self.profile.fits:
            raise OutOfMemoryError(self.profile.memory.overflow())
        arrays = self._checked(inputs)
        with self._starting:
            if self._engine is None:
                self._engine = Engine(self._assembly.program)
        return self._engine.run(arrays)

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
        return {
            name: np.require(
                dtypes.converted(array, self.inputs[name].dtype, f"input {name!r}"),
                requirements=["C", "A"],
            )
            for name, array in arrays.items()
        }


def compile(
    graph: Graph,
    target: Target | str | os.PathLike[str] = "mk2",
    strategy: Strategy | Search | str = "unwind",
    inplace: bool = True,
) -> Plan:
    """Choose layouts, write the program, and give it addresses. No data is needed."""
    if not isinstance(graph, Graph):
        raise Error(f"compile: expected a Graph, found {type(graph).__name__}")
    chosen = resolve_strategy(strategy)
    planner = Planner(resolve_target(target), bool(inplace))
    with blaming_own_ops(), _collector_paused():
        schedule = Schedule(graph, planner)
        if isinstance(chosen, str):
            return Plan(placing.place(schedule, planner, chosen), chosen)
        if isinstance(chosen, Search):
            return Plan(search.place(schedule, planner, chosen, _measure), chosen.name)
        return Plan(custom.place(schedule, planner, chosen), custom.name_of(chosen))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Planning makes many objects that all stay alive, so collecting would only scan them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _measure(placement: Placement) -> Profile:
    return Profile.of(assemble(placement).program)


def resolve_strategy(strategy: Any) -> Strategy | Search | str:
    """A rule's name, a search, or a user's strategy, which may be given as `file.py:name`."""
    if isinstance(strategy, str):
        if strategy in catalog.RULES:
            return strategy
        if strategy in catalog.STRATEGIES:
            return Search("memory" if strategy == "search-memory" else "cycles")
        if (reference := usercode.split_reference(strategy)) is None:
            raise unknown("strategy", strategy, catalog.STRATEGIES)
        strategy = usercode.load(*reference)
        if isinstance(strategy, type):
            with usercode.running(reference[0]):
                strategy = strategy()
    if not (callable(strategy) or isinstance(strategy, Search)):
        raise Error(
            f"a strategy is one of {', '.join(catalog.STRATEGIES)}, or a callable that takes"
            f" (tensor, target); found {strategy!r}"
        )
    return strategy  # type: ignore[no-any-return]
