"""From a module and example arguments to a graph, with the module's own names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind

from tilesim.base.errors import Error
from tilesim.formats.torch import nodes
from tilesim.formats.torch.aliases import Alias
from tilesim.formats.torch.arrays import spec_of
from tilesim.formats.torch.export import ROOT, Exported, export
from tilesim.formats.torch.known import TorchBuilder
from tilesim.formats.torch.module_tensors import ModuleTensors, Supplier
from tilesim.formats.torch.questions import MOST_QUESTIONS
from tilesim.formats.torch.refusals import DataDependent, as_error, undecided
from tilesim.formats.torch.walk import Walk
from tilesim.graph.graph import Graph
from tilesim.ops.views.detach import Detach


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
    with np.errstate(all="ignore"):
        builder = _built(module, args, kwargs, supplier)
        graph = builder.finished()
    builder.warn_of_narrowing()
    return graph


def _built(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], supplier: Supplier
) -> TorchBuilder:
    answers: list[Any] = []
    try:
        exported = export(module, args, kwargs)
    except DataDependent:
        exported = export(module, args, kwargs, answers)
    while True:
        builder = TorchBuilder()
        found = _convert(
            exported, ModuleTensors(module, supplier, builder, exported.inputs), builder
        )
        for where, given, now in zip(exported.questions, answers, found):
            if given is not None and now is None:  # the buffer has turned out to be a state
                raise undecided(where)
        if exported.outputs:
            return builder
        if len(answers) == MOST_QUESTIONS:
            raise Error(
                f"from_torch: forward takes more than {MOST_QUESTIONS} Python values from tensors,"
                f" the last{exported.questions[-1].removeprefix(',')}; work them out in __init__"
            )
        answers.append(found[-1])
        exported = export(module, args, kwargs, answers)


def _convert(exported: Exported, own: ModuleTensors, builder: TorchBuilder) -> list[Any]:
    """It gives the answer to each question, or None where that depends on the data."""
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
                made = graph.input(name, shape, builder.on_tiles(dtype))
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
    for name, result in zip(exported.outputs, results):
        graph.output(name, builder.joined(result.read()))
    for state, alias in own.states.items():
        new = builder.joined(alias.read())
        while new.producer is not None and isinstance(new.producer.op, Detach):
            new = new.producer.inputs[0]
        if new is not state:
            graph.update(state, new)
    graph.state_dict.update(own.state_dict())
    answers = (builder.as_known(x.read()) for x in results[len(exported.outputs) :])
    return [None if x is None else x.values.tolist() for x in answers]
