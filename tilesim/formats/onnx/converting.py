"""Turn a model's nodes into ops, one at a time."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from tilesim.errors import Error
from tilesim.formats.onnx import reference, table  # noqa: F401
from tilesim.formats.onnx.building import Building, Operand, Stored
from tilesim.formats.onnx.entries import CONVERTERS, GRAPHCORE
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.reading import blaming, read_array
from tilesim.formats.onnx.samples import bound_samples
from tilesim.graph.context import Context
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.passes.folding import fold_constants
from tilesim.passes.pruning import prune

OLDEST_OPSET = 9


def convert(model: onnx.ModelProto, inputs: Mapping[str, Spec], folder: Path | None) -> Graph:
    opsets = _opsets(model)
    if model.graph.sparse_initializer:
        name = model.graph.sparse_initializer[0].values.name
        raise Error(f"initializer {name!r} is sparse; only dense tensors are supported")
    if not model.graph.output:
        raise Error("the model has no outputs")
    building, known = Building(folder), dict[str, Operand]()
    graph = building.graph
    for name, spec in inputs.items():
        known[name] = graph.input(name, *spec)
    for stored in model.graph.initializer:
        with blaming(f"initializer {stored.name!r}"):
            if stored.name in known:
                raise Error("it is defined twice")
            known[stored.name] = Stored.of(stored.name, read_array(stored, folder))
    nodes = _in_order(model.graph.node, set(known))
    graph.reserve([*known, *(name for proto in nodes for name in proto.output)])
    reads = {name for proto in nodes for name in proto.input}
    reads.update(output.name for output in model.graph.output)
    for proto in nodes:
        stem = proto.name or next(filter(None, proto.output), proto.op_type)
        context = Context(prefix=f"{stem}/", scope=stem, folds=True)
        with blaming(_label(proto)), graph.within(context), np.errstate(all="ignore"):
            operands = [known[name] if name else None for name in proto.input]
            opset = opsets[_domain(proto)]
            exact = _in_float64(proto, operands, opset, building)
            node = OnnxNode(proto, operands, opset, building)
            known.update(exact or _results(node, _domain(proto), reads))
    for output in model.graph.output:
        with blaming(f"output {output.name!r}"):
            if output.name not in known:
                raise Error("no node, input or initializer defines it")
            if output.name not in graph.outputs:
                graph.output(output.name, building.tensor(known[output.name]))
    graph = fold_constants(graph).then(prune).graph
    for made in graph.nodes:
        made.context = replace(made.context, folds=False)
    bound_samples(graph)
    return graph


def _in_float64(
    proto: onnx.NodeProto, operands: Sequence[Operand | None], opset: int, building: Building
) -> dict[str, Operand]:
    """The results of a node of constants that takes or gives float64, which no tensor holds."""
    given = {name: x for name, x in zip(proto.input, operands) if x is not None}
    casts = any(a.name == "to" and a.i == onnx.TensorProto.DOUBLE for a in proto.attribute)
    if not casts and all(x.spec.dtype != np.float64 for x in given.values()):
        return {}
    arrays = {name: a for name, x in given.items() if (a := building.array(x)) is not None}
    results = reference.evaluate(proto, opset, arrays) if len(arrays) == len(given) else None
    return {name: Stored.of(name, x) for name, x in zip(filter(None, proto.output), results or ())}


def _results(node: OnnxNode, domain: str, reads: set[str]) -> dict[str, Operand]:
    """Convert a node, and give what it made the names of its outputs."""
    first_new = len(node.graph.tensors)
    made = CONVERTERS[domain, node.op_type](node)
    node.refuse_unread()
    results = list(made) if isinstance(made, Sequence) else [made]
    named: dict[str, Operand] = {}
    for position, name in enumerate(node.outputs):
        if not name or name not in reads:
            continue
        if position >= len(results):
            raise Error(f"output {position}, {name!r}, is not supported")
        result = results[position]
        if not isinstance(result, Tensor):
            named[name] = Stored.of(name, result)
        elif result.producer is not None and result.order >= first_new:
            named[name] = node.graph.rename(result, name)
        else:
            named[name] = result
    return named


def _domain(entry: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if entry.domain == "ai.onnx" else str(entry.domain)


def _place(proto: onnx.NodeProto) -> str:
    if proto.name or not proto.output:
        return f"node {proto.name!r}"
    return f"node that makes {proto.output[0]!r}"


def _label(proto: onnx.NodeProto) -> str:
    return f"{proto.op_type} {_place(proto)}"


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    """Each domain's version, once every node is known to be supported."""
    unsupported = defaultdict(list)
    for proto in model.graph.node:
        if (_domain(proto), proto.op_type) not in CONVERTERS:
            unsupported[f"{_domain(proto)}.{proto.op_type}".lstrip(".")].append(proto)
    if unsupported:
        lines = [
            f"  {name}: {len(found)} node{'s' * (len(found) > 1)}, such as the {_place(found[0])}"
            for name, found in sorted(unsupported.items())
        ]
        raise Error("\n".join(["the model uses ops that are not supported:", *lines]))
    # PopART takes its own ops without an import, so their exporters often leave it out.
    opsets = {GRAPHCORE: 1} | {_domain(entry): entry.version for entry in model.opset_import}
    for domain, op_type in sorted({(_domain(proto), proto.op_type) for proto in model.graph.node}):
        oldest, newest = (1, 1) if domain else (OLDEST_OPSET, onnx.defs.onnx_opset_version())
        if domain not in opsets:
            raise Error("the model does not say which opset of ai.onnx it uses")
        if not _first_opset(domain, op_type) <= opsets[domain] <= newest:
            raise Error(
                f"the model uses opset {opsets[domain]} of {domain or 'ai.onnx'}; opsets {oldest}"
                f" to {newest} are supported. Export it again, or use onnx.version_converter"
            )
    return opsets


def _first_opset(domain: str, op_type: str) -> int:
    """An older opset will do for an op that means the same there."""
    if domain:
        return 1
    if not onnx.defs.has(op_type, OLDEST_OPSET):
        return OLDEST_OPSET
    return int(onnx.defs.get_schema(op_type, OLDEST_OPSET).since_version)


def _in_order(nodes: Sequence[onnx.NodeProto], given: set[str]) -> list[onnx.NodeProto]:
    """The file's order, which is the schedule, unless a node comes before one that it needs."""
    makers: dict[str, int] = {}
    for position, proto in enumerate(nodes):
        for name in filter(None, proto.output):
            if name in makers or name in given:
                raise Error(f"{_label(proto)}: its output {name!r} is defined twice")
            makers[name] = position
    needs = {}
    for position, proto in enumerate(nodes):
        for name in filter(None, proto.input):
            if name not in makers and name not in given:
                raise Error(f"{_label(proto)}: no node, input or initializer defines {name!r}")
        needs[position] = [makers[name] for name in proto.input if name in makers]
    if all(earlier < position for position in needs for earlier in needs[position]):
        return list(nodes)
    try:
        return [nodes[position] for position in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as cycle:
        raise Error(f"{_label(nodes[cycle.args[1][0]])} is part of a cycle") from None
