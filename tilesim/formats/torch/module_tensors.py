"""A module's parameters, buffers and plain attributes, as a graph's constants and states."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import torch

from tilesim.base.constants import Deferred, Values
from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import Error
from tilesim.formats.graph_builder import Stored, absent
from tilesim.formats.torch.aliases import Alias
from tilesim.formats.torch.arrays import BFLOAT16, spec_of, to_array
from tilesim.formats.torch.known import Known, TorchBuilder
from tilesim.formats.torch.nodes import storage_of
from tilesim.graph.tensor import Tensor
from tilesim.ops.parameters import Untrainable

# It takes one of a module's tensors, and gives values to take in place of its own, or None.
Supplier = Callable[[torch.Tensor], Values | None]


class ModuleTensors:
    """One with several names goes by its first. One with an input's name is `self.name`."""

    def __init__(
        self,
        module: torch.nn.Module,
        supplier: Supplier,
        builder: TorchBuilder,
        inputs: Collection[str],
    ) -> None:
        self._supplier, self._builder = supplier, builder
        saved = module.state_dict(keep_vars=True)
        self._saved = {key: x for key, x in saved.items() if torch.is_tensor(x)}
        self._saved_ids = set(map(id, self._saved.values()))
        self._names: dict[int, str] = {}
        self._by_storage: dict[int | None, list[torch.Tensor]] = defaultdict(list)
        for name, x in (*module.named_parameters(), *module.named_buffers()):
            self._names[id(x)] = f"self.{name}" if name in inputs else name
            self._by_storage[storage_of(x)].append(x)
        builder.graph.reserve([*inputs, *self._names.values()])
        self._aliases: dict[int, Alias] = {}
        self._stored: dict[int, Stored] = {}
        self.states: dict[Tensor, Alias] = {}

    def alias(self, name: str, x: torch.Tensor, is_written: bool) -> Alias:
        if id(x) not in self._aliases:
            self._aliases[id(x)] = self._state(name, x) if is_written else self._constant(name, x)
        return self._aliases[id(x)]

    def state_dict(self) -> dict[str, tuple[str, Values]]:
        stored = {key: self._as_stored(key, x) for key, x in self._saved.items()}
        return {key: (each.name, each.values) for key, each in stored.items()}

    def _state(self, name: str, x: torch.Tensor) -> Alias:
        if _is_trained(x):
            raise Error("forward writes to this parameter; make it a buffer, or freeze it")
        if other := self._overlapping(x):
            raise Error(f"it is written, and shares memory with {other!r}; keep only one of them")
        state = self._builder.state(self._as_stored(name, x))
        self.states[state] = Alias(state, is_state=True)
        return self.states[state]

    def _constant(self, name: str, x: torch.Tensor) -> Alias:
        if _is_trained(x) and x.is_complex():
            raise Error("the tiles have no complex parameters; use pairs of real ones")
        is_weight = x.is_floating_point() and id(x) in self._saved_ids
        if not (is_weight or x.is_meta or self._supplier(x) is not None):
            return Alias(Known(x.detach().cpu().clone(), self._name(name, x)))
        stored = self._as_stored(name, x)
        if stored.is_parameter and (other := self._overlapping(x)):
            reason = f"{name!r} and {other!r} share memory; tie them by using one parameter twice"
            stored = replace(stored, stands_for=(Untrainable(reason), stored))
        return Alias(stored)

    def _overlapping(self, x: torch.Tensor) -> str | None:
        """The name of another tensor that changes with this one."""
        for other in self._by_storage[storage_of(x)] if x.is_cpu else ():
            if other is not x and np.shares_memory(to_array(x), to_array(other)):
                return self._names[id(other)]
        return None

    def _name(self, name: str, x: torch.Tensor) -> str:
        if id(x) not in self._names:
            self._names[id(x)] = self._builder.graph.unused_name(name)
            self._builder.graph.reserve([self._names[id(x)]])
        return self._names[id(x)]

    def _as_stored(self, name: str, x: torch.Tensor) -> Stored:
        if id(x) not in self._stored:
            name, spec = self._name(name, x), spec_of(x)
            values = self._supplier(x)
            if values is None and x.is_meta:
                values = absent(name, "it lies on the meta device, so it can only be profiled")
            elif values is None:  # a copy, since torch may go on to train the module
                values = to_array(x).copy()
            if spec.dtype == BFLOAT16:  # widened only for a run
                spec = spec._replace(dtype=self._builder.on_tiles(BFLOAT16))
                values = Deferred(functools.partial(np.asarray, dtype=FLOAT), (values,))
            self._stored[id(x)] = Stored(name, spec, values, _is_trained(x))
        return self._stored[id(x)]


def _is_trained(x: torch.Tensor) -> bool:
    return isinstance(x, torch.nn.Parameter) and bool(x.requires_grad)
