"""`save`: from a graph to an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Iterator

import onnx

from tilesim.base.constants import distinct, resolved
from tilesim.base.errors import Error
from tilesim.base.files import writing
from tilesim.formats.onnx.composites import SAVED_AS
from tilesim.formats.onnx.entries import EXPORTERS
from tilesim.formats.onnx.graph_writer import write_graph
from tilesim.formats.onnx.model_files import blaming
from tilesim.formats.onnx.record import PRODUCER, STATEFUL, attach_record
from tilesim.formats.onnx.writer import Writer, declared
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Op
from tilesim.ops.loops.scans import Scan

OPSET, IR_VERSION = 20, 9


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write an ONNX model, from which `load` gives the same values and the same profile."""
    if not isinstance(graph, Graph):
        raise Error(f"save: expected a Graph, found {type(graph).__name__}")
    if not isinstance(path, str | os.PathLike):
        raise Error(f"save: expected a path, found {type(path).__name__}")
    with blaming("save: the graph"):
        _require_savable(graph)
        data = _model(graph).SerializeToString()
    with writing(path) as file:
        file.write(data)


def _require_savable(graph: Graph) -> None:
    if not graph.outputs:
        raise Error("it has no outputs; name one with g.output(name, tensor)")
    own = {type(node.op): node.label for node in _all_nodes(graph) if not _is_savable(node.op)}
    if own:
        listed = ", ".join(f"{kind.__name__} (at {label})" for kind, label in own.items())
        raise Error(f"only built-in ops have an ONNX form, and it uses {listed}")
    arrays = map(resolved, (*graph.constants.held.values(), *graph.states.values()))
    stored = sum(distinct(array).nbytes for array in arrays)
    if stored > onnx.checker.MAXIMUM_PROTOBUF:
        raise Error(f"its constants take {stored:,} bytes, and an ONNX file holds at most 2 GiB")


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        if isinstance(node.op, Scan):
            yield from _all_nodes(node.op.body)


def _is_savable(op: Op) -> bool:
    return type(op) in EXPORTERS or type(op) in SAVED_AS


def _model(graph: Graph) -> onnx.ModelProto:
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name=PRODUCER)
    model.graph.name = STATEFUL if graph.updates else PRODUCER
    w = Writer(model.graph, [*(x.name for x in graph.tensors), *graph.outputs])
    names: dict[Tensor, str] = {}
    for x in graph.tensors:
        # ONNX has one namespace for tensors and outputs. An output's name wins, but not an input's.
        w.stem = x.name
        yields = graph.outputs.get(x.name, x) is not x and x.name not in graph.inputs
        names[x] = w.fresh("tensor") if yields else x.name
    model.graph.input.extend(declared(name, x.spec) for name, x in graph.inputs.items())
    record = write_graph(w, graph, names)
    for name, x in graph.outputs.items():
        w.stem = name
        port = w.fresh("output") if graph.inputs.get(name, x) is not x else name
        if port != names[x]:
            w.node("Identity", names[x])
            w.name_results([port])
        model.graph.output.append(declared(port, x.spec))
    model.opset_import.add(domain="", version=OPSET)
    for domain in sorted(w.domains):
        model.opset_import.add(domain=domain, version=1)
    attach_record(model, record)
    return model
