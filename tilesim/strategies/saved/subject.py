"""What choices were made for: a graph as its user wrote it, a target, and options."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tilesim.base.plain import fields_of
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Tensor
from tilesim.lowering.planner import Planner

Record = dict[str, Any]


def subject_of(graph: Graph, planner: Planner) -> Record:
    return {
        "target": fields_of(planner.whole_target),
        "options": {
            **fields_of(planner.options),
            "inplace": planner.inplace,
            "recomputes": graph.recomputes,
        },
        "pinned_splits": graph.pinned_splits,
        "graph": [_entry(tensor, graph) for tensor in graph.tensors],
        "outputs": {name: tensor.name for name, tensor in graph.outputs.items()},
    }


def differences(saved: Mapping[str, Any], present: Mapping[str, Any]) -> Iterator[str]:
    """A key that only one side has is no difference, so that later releases can add some."""
    yield from _unequal("the target's", saved["target"], present["target"], but="name")
    yield from _unequal("the option", saved["options"], present["options"])
    if (splits := saved.get("pinned_splits", {})) != present["pinned_splits"]:
        yield f"its pinned splits were {splits}, and are now {present['pinned_splits']}"
    for then, now in itertools.zip_longest(saved["graph"], present["graph"]):
        if then is None:
            yield f"it has no tensor {now['name']!r}"
        elif now is None:
            yield f"it has a tensor {then['name']!r}, which this graph lacks"
        else:
            yield from _unequal(f"for tensor {now['name']!r}, the", then, now)
    if saved["outputs"] != present["outputs"]:
        yield f"its outputs are {saved['outputs']}, not {present['outputs']}"


def _unequal(
    whose: str, then: Mapping[str, Any], now: Mapping[str, Any], but: str = ""
) -> Iterator[str]:
    for key, value in now.items():
        if key != but and then.get(key, value) != value:
            yield f"{whose} {key} was {then[key]!r}, and is now {value!r}"


def _entry(tensor: Tensor, graph: Graph) -> Record:
    entry: Record = {"name": tensor.name, "dtype": tensor.dtype.name, "shape": list(tensor.shape)}
    if (node := tensor.producer) is None:
        resident = "constant" if tensor in graph.constants else "state"
        return {**entry, "op": "input" if tensor.name in graph.inputs else resident}
    entry |= {"op": node.op.name, "inputs": [each.name for each in node.inputs]}
    entry["pin"] = tensor in graph.pinned and not node.op.free_outputs
    for key, value in fields_of(node.op).items():
        entry[f"{key} attribute"] = value
        if isinstance(inner := getattr(node.op, key), Graph):
            entry |= _subgraph(key, inner)
    partials, proportion, keeps_float, _ = node.context.options
    block: Record = {"partials": partials, "memory_proportion": proportion}
    block |= {"chip": node.context.placing.chip, "keeps_float": keeps_float or None}
    entry["g.options"] = {key: value for key, value in block.items() if value is not None}
    return entry


def _subgraph(name: str, graph: Graph) -> Record:
    """Flat, so that a difference is as narrow as one outside a loop."""
    record: Record = {f"{name}'s count of tensors": len(graph.tensors)}
    for number, tensor in enumerate(graph.tensors):
        for key, value in _entry(tensor, graph).items():
            record[f"{name}'s tensor {number}'s {key}"] = value
    record[f"{name}'s list of results"] = [tensor.name for tensor in graph.outputs.values()]
    return record
