"""From a module and example arguments to a graph, with the module's own names."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind

from tilesim.base.constants import Deferred, Values
from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import Error
from tilesim.formats.graph_builder import Stored, absent
from tilesim.formats.torch import nodes
from tilesim.formats.torch.aliases import Alias
from tilesim.formats.torch.arrays import BFLOAT16, spec_of, to_array
from tilesim.formats.torch.export import ROOT, Exported, export
from tilesim.formats.torch.known import Known, TorchBuilder
from tilesim.formats.torch.refusals import as_error
from tilesim.formats.torch.walk import Walk
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Tensor

# It takes one of a module's tensors, and gives values to take in place of its own, or None.
Supplier = Callable[[torch.Tensor], Values | None]


def load_module(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    supplier: Supplier = lambda x: None,
) -> Graph:
    if not isinstance(module, torch.nn.Module):
        raise Error(f"from_torch: expected a torch.nn.Module, found {type(module).__name__}")
    if isinstance(module, torch.jit.ScriptModule):
        raise Error("from_torch: the module is TorchScript; give the module that it was made from")
    module = getattr(module, "_orig_mod", module)  # from under torch.compile
    for name, x in (*module.named_parameters(), *module.named_buffers()):
        if torch.nn.parameter.is_lazy(x):
            raise Error(f"from_torch: {name!r} has no shape yet; call the module once first")
    exported = export(module, args, kwargs)
    builder = TorchBuilder()
    with np.errstate(all="ignore"):
        _convert(exported, _ModuleTensors(module, supplier, builder), builder)
        graph = builder.finished()
    builder.warn_of_narrowing()
    return graph


def _convert(exported: Exported, own: _ModuleTensors, builder: TorchBuilder) -> None:
    program, graph = exported.program, builder.graph
    held = {**program.state_dict, **program.constants}
    written, input_names = nodes.written_storages(program.graph_module), iter(exported.inputs)
    placeholders = program.graph.find_nodes(op="placeholder")
    examples = [node.meta["val"] for node in placeholders]
    entries = list(zip(program.graph_signature.input_specs, examples))
    changing = {
        id(held[x.target]) for x, y in entries if x.target and nodes.storage_of(y) in written
    }
    arguments = []
    for entry, example in entries:
        name = (entry.target or "").removeprefix(f"{ROOT}.") or next(input_names)
        try:
            if entry.kind is InputKind.USER_INPUT:
                shape, dtype = spec_of(example)
                made = graph.input(graph.unused_name(name), shape, builder.on_tiles(dtype))
                arguments.append(Alias(made))
            elif torch.is_tensor(x := held[entry.target]):
                arguments.append(own.alias(name, x, id(x) in changing))
            else:
                raise Error(f"it is a {type(x).__name__}, and only tensors are supported")
        except Error as cause:
            raise Error(f"from_torch: {name!r}: {cause}") from None
    walk = Walk(builder)
    results = walk.run(program.graph_module, arguments)
    if walk.refusals:
        raise as_error(walk.refusals)
    for name, result in zip(exported.outputs, results, strict=True):
        graph.output(name, builder.joined(result.read()))
    for state, alias in own.states.items():
        if (new := builder.joined(alias.read())) is not state:
            graph.update(state, new)
    graph.state_dict.update(own.state_dict())


class _ModuleTensors:
    """Parameters, buffers and plain attributes. One with several names goes by its first."""

    def __init__(self, module: torch.nn.Module, supplier: Supplier, builder: TorchBuilder) -> None:
        self._supplier, self._builder = supplier, builder
        saved = module.state_dict(keep_vars=True)
        self._saved = {key: x for key, x in saved.items() if torch.is_tensor(x)}
        named = *module.named_parameters(), *module.named_buffers()
        self._names: dict[int, str] = {id(x): name for name, x in reversed(named)}
        builder.graph.reserve(self._names.values())
        self._aliases: dict[int, Alias] = {}
        self._stored: dict[int, Stored] = {}
        self.states: dict[Tensor, Alias] = {}

    def alias(self, name: str, x: torch.Tensor, is_written: bool) -> Alias:
        if id(x) not in self._aliases:
            self._aliases[id(x)] = self._alias(name, x, is_written)
        return self._aliases[id(x)]

    def state_dict(self) -> dict[str, tuple[str, Values]]:
        stored = {key: self._as_stored(key, x) for key, x in self._saved.items()}
        return {key: (each.name, each.values) for key, each in stored.items()}

    def _alias(self, name: str, x: torch.Tensor, is_written: bool) -> Alias:
        is_parameter = isinstance(x, torch.nn.Parameter)
        is_weight = x.is_floating_point() and (is_parameter or id(x) in self._saved_ids)
        if is_written:
            if is_parameter and x.requires_grad:
                raise Error("forward writes to this parameter; make it a buffer, or freeze it")
            state = self._builder.state(self._as_stored(name, x))
            self.states[state] = Alias(state, is_state=True)
            return self.states[state]
        if is_weight or x.is_meta or self._supplier(x) is not None:
            return Alias(self._as_stored(name, x))
        return Alias(Known(x.detach().cpu().clone(), self._name(name, x)))

    @functools.cached_property
    def _saved_ids(self) -> set[int]:
        return set(map(id, self._saved.values()))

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
            if spec.dtype == BFLOAT16:
                spec = spec._replace(dtype=self._builder.on_tiles(BFLOAT16))
                values = Deferred(functools.partial(np.asarray, dtype=FLOAT), (values,))
            is_trained = isinstance(x, torch.nn.Parameter) and x.requires_grad
            self._stored[id(x)] = Stored(name, spec, values, is_trained)
        return self._stored[id(x)]
