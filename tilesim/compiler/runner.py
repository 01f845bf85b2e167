"""A plan's runs and states: the user's arrays on their way to the engine and back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tilesim.base import dtypes, limits, progress
from tilesim.base.dtypes import FLOAT, HALF, Array, DType
from tilesim.base.errors import Error, OutOfMemoryError, unknown
from tilesim.base.halves import loses_digits, to_half
from tilesim.base.limits import Shape
from tilesim.base.options import Options
from tilesim.compiler.assembly import Assembly
from tilesim.compiler.dealer import Dealer
from tilesim.compiler.half_watch import Doubt, HalfWatch, agree
from tilesim.compiler.machine import Machine
from tilesim.compiler.names import Names
from tilesim.engine.host import refusing_memory_errors, require_host_memory
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.schedule import Schedule


class Runner:
    def __init__(
        self,
        names: Names,
        schedule: Schedule,
        assembly: Assembly,
        options: Options,
        machine: Machine,
    ) -> None:
        self._names, self._schedule, self._assembly = names, schedule, assembly
        self.inputs = _behind(options.leading_axes, names.inputs)
        self.outputs = _behind(options.leading_axes, names.outputs)
        graph = schedule.graph
        self._masters, self._training = graph.masters, graph.training
        written = {each.name: each.spec for each in names.written.states}
        self.dealer, self._replicas = Dealer(graph.spread, options), options.replicas or 1
        remote = graph.spread.remote
        self._held = {name: Spec(x.shape, x.dtype) for name, x in remote.items() if x.is_state}
        self._held |= {each.name: each.spec for each in graph.states}  # by one member
        hidden = {*graph.masters.values(), *graph.spread.counters}
        self.states = {
            name: Spec(self.dealer.whole_shape(name, own.shape), written.get(name, own).dtype)
            for name in dict.fromkeys([*written, *self._held])
            if (own := self._held.get(name)) and name not in hidden
        }
        # Under half precision: the same graph in float32, which settles a doubt about a run.
        self._in_float32: Callable[[], Runner] | None = None
        self.machine, self._program, self._lock = machine, assembly.program, machine.lock
        self._started = machine.started
        machine.keepers.update(dict.fromkeys(self._masters, self))

    def check_halves_by(self, in_float32: Callable[[], Runner]) -> None:
        self._in_float32 = in_float32
        self.machine.watched[self._program] = lambda: self._watch.steps

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        given = self._checked(inputs)
        with self._lock, refusing_memory_errors():
            if self.machine.engine is None:  # before any input is expanded
                require_host_memory(self.machine.host_bytes)
            arrays = {
                name: dtypes.converted(array, self.inputs[name].dtype, f"input {name!r}")
                for name, array in given.items()
            }
            streamed = {
                name: _as_on_tiles(array, "input", name, self._schedule.inputs[name].dtype)
                for name, array in arrays.items()
            }
            engine = self._started()
            scale = self._loss_scale()
            found = engine.run(self._program, self.dealer.inputs(streamed))
            try:
                results = {
                    name: self.dealer.output(name, found, x.shape).astype(x.dtype, copy=False)
                    for name, x in self.outputs.items()
                }
                if self._in_float32 is not None:
                    self._check_halves(arrays, streamed, results)
                    self._check_gradients(scale)
            except BaseException:
                engine.swap_states(self._program)
                raise
            return results

    def state(self, name: str, replica: int = 0) -> Array:
        dtype, held = self._spec_of(name).dtype, self._masters.get(name, name)
        if (keeper := self.machine.keepers.get(name, self)) is not self:
            return keeper.state(name, replica)
        members = self.dealer.members_of(limits.integer(replica, "replica", 0, self._replicas - 1))
        with self._lock, refusing_memory_errors():
            shares = [np.empty(*self._held[held]) for _ in members]
            for member, array in zip(members, shares):
                if held in self._assembly.state_streams:
                    self._started().stream(self._assembly.state_streams[held][0], array, member)
                else:
                    array[...] = self._streamed(held)[member]
            return self.dealer.whole(held, shares).astype(dtype, copy=False)

    def set_state(self, name: str, values: Any, replica: int | None = None) -> None:
        """By default, of every replica."""
        spec, what = self._spec_of(name), f"state {name!r}"
        if (keeper := self.machine.keepers.get(name, self)) is not self:
            keeper.set_state(name, values, replica)
            return
        array = dtypes.as_numbers(values, what)
        if array.shape != spec.shape:
            raise Error(f"{what} has shape {spec.shape}, and was given one of shape {array.shape}")
        array = dtypes.converted(array, spec.dtype, what)
        replicas = range(self._replicas)
        if replica is not None:
            replicas = replicas[limits.integer(replica, "replica", 0, len(replicas) - 1) :][:1]
        shares = {
            held: self.dealer.shares(
                held, _as_on_tiles(array, "state", held, self._held[held].dtype)
            )
            for held in (name, self._masters.get(name, name))
        }
        with self._lock, refusing_memory_errors():
            for held, each in itertools.product(shares, replicas):
                for member, share in zip(self.dealer.members_of(each), shares[held]):
                    if held in self._assembly.state_streams:
                        self._started().stream(self._assembly.state_streams[held][1], share, member)
                    else:
                        self._streamed(held)[member][...] = share

    def _streamed(self, name: str) -> list[Array]:
        return self._started().streaming.present[self._program.remote[name]]

    def _spec_of(self, name: str) -> Spec:
        if name not in self.states:
            raise unknown("state", name, self.states)
        return self.states[name]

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
                note = self._names.written.input_notes.get(name)
                raise Error(
                    f"{what} has shape {arrays[name].shape}; it must have shape {tensor.shape}"
                    + (f". {note}" if note else "")
                )
        return arrays

    @cached_property
    def _watch(self) -> HalfWatch:
        return HalfWatch(self._schedule, self._assembly)

    @cached_property
    def _twin(self) -> Runner:
        assert self._in_float32 is not None
        return self._in_float32()

    def _check_halves(
        self, given: Mapping[str, Array], streamed: Mapping[str, Array], results: dict[str, Array]
    ) -> None:
        """Refuse a run in which halves left their range, unless float32 gives the same."""
        doubt = self._watch.first_doubt(self._started().peaks[self._program])
        for name, array in given.items():
            is_halved = array.dtype != streamed[name].dtype
            if (
                is_halved
                and not (doubt and doubt.overflowed)
                and loses_digits(array, streamed[name])
            ):
                doubt = Doubt(f"input {name!r}", name, overflowed=False)
        if doubt is None:
            return
        progress.report("Checking half precision against float32")
        try:
            differing = self._difference_from_twin(given, results, doubt)
        except OutOfMemoryError:
            raise doubt.refusal("and the host has no room to check that in float32") from None
        if differing is not None:
            raise doubt.refusal(f"and {differing} is not what float32 gives")

    def _difference_from_twin(
        self, inputs: Mapping[str, Array], results: Mapping[str, Array], doubt: Doubt
    ) -> str | None:
        twin, engine = self._twin, self._started()
        states = list(itertools.product(twin.states, range(self._replicas)))
        engine.swap_states(self._program)
        try:
            for name, replica in states:
                twin.set_state(name, self.state(name, replica), replica)
        finally:
            engine.swap_states(self._program)
        for name, wanted in twin.run(inputs).items():
            if not agree(results[name], wanted, doubt):
                return f"output {name!r}"
        # A step of training may have been skipped, and the loss scale answers for it.
        for name, replica in states if self._loss_scale() is None else ():
            if not agree(self.state(name, replica), twin.state(name, replica), doubt):
                return f"state {name!r}"
        return None

    def _loss_scale(self) -> float | None:
        name = self._training and self._training.loss_scale
        return float(self.state(name)) if name else None

    def _check_gradients(self, scale: float | None) -> None:
        """A step whose gradients overflow is skipped, until they do so with no scale at all."""
        if scale is not None and scale <= 1:
            doubt = self._watch.first_doubt(self._started().peaks[self._program], backward=True)
            if doubt is not None and doubt.overflowed:
                raise doubt.refusal(f"although the loss scale has fallen to {scale:.2g}")


def _as_on_tiles(array: Array, kind: str, name: str, dtype: DType) -> Array:
    return to_half(array, kind, name) if array.dtype == FLOAT and dtype == HALF else array


def _behind(axes: Shape, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """As a run takes or gives them."""
    if not axes:
        return tensors
    return {
        name: Tensor(each.graph, each.name, Spec((*axes, *each.shape), each.dtype))
        for name, each in tensors.items()
    }
