"""`save`: from a graph to an ONNX file."""

from __future__ import annotations

import os

import numpy as np
import onnx

from tilesim.errors import Error
from tilesim.files import writing
from tilesim.formats.onnx.exporting import EXPORTERS
from tilesim.formats.onnx.node import GRAPHCORE
from tilesim.formats.onnx.reading import blaming
from tilesim.formats.onnx.record import PRODUCER, Record, attach_record, encode_layout
from tilesim.formats.onnx.values import distinct
from tilesim.formats.onnx.writer import Writer, element_type
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.passes.expanding import expand_composites
from tilesim.passes.folding import fold_constants

OPSET, IR_VERSION = 20, 9


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write an ONNX model, from which `load` gives the same values and the same profile."""
    if not isinstance(graph, Graph):
        raise Error(f"save: expected a Graph, found {type(graph).__name__}")
    if not isinstance(path, str | os.PathLike):
        raise Error(f"save: expected a path, found {type(path).__name__}")
    with blaming("save: the graph"):
        graph = expand_composites(graph).then(fold_constants).graph
        _require_savable(graph)
        data = _model(graph).SerializeToString()
    with writing(path) as file:
        file.write(data)


def _require_savable(graph: Graph) -> None:
    if not graph.outputs:
        raise Error("it has no outputs; name one with g.output(name, tensor)")
    own = {type(node.op): node.label for node in graph.nodes if type(node.op) not in EXPORTERS}
    if own:
        listed = ", ".join(f"{kind.__name__} (at {label})" for kind, label in own.items())
        raise Error(f"only built-in ops have an ONNX form, and it uses {listed}")
    stored = sum(distinct(array).nbytes for array in graph.constants.values())
    if stored > onnx.checker.MAXIMUM_PROTOBUF:
        raise Error(f"its constants take {stored:,} bytes, and an ONNX file holds at most 2 GiB")


def _model(graph: Graph) -> onnx.ModelProto:
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name=PRODUCER)
    model.graph.name = PRODUCER
    w = Writer(model.graph, [*(x.name for x in graph.tensors), *graph.outputs])
    names: dict[Tensor, str] = {}
    for x in graph.tensors:
        # ONNX has one namespace for tensors and outputs. An output's name wins, but not an input's.
        w.stem = x.name
        yields = graph.outputs.get(x.name, x) is not x and x.name not in graph.inputs
        names[x] = w.fresh("tensor") if yields else x.name
    steps = []
    for x in graph.tensors:
        w.stem = x.name
        if x.producer is None:
            steps.append((_constant if x in graph.constants else _input)(w, x, names[x]))
        elif x is x.producer.outputs[0]:
            steps.append(_op(w, x.producer, names))
    for name, x in graph.outputs.items():
        w.stem = name
        port = w.fresh("output") if graph.inputs.get(name, x) is not x else name
        if port != names[x]:
            w.node("Identity", names[x])
            w.name_last([port])
        model.graph.output.append(_declared(port, x))
    model.opset_import.add(domain="", version=OPSET)
    if any(node.domain for node in model.graph.node):
        model.opset_import.add(domain=GRAPHCORE, version=1)
    layouts = {x.name: encode_layout(layout) for x, layout in graph.pinned.items()}
    outputs = {name: x.name for name, x in graph.outputs.items()}
    attach_record(model, {"steps": steps, "layouts": layouts, "folded": {}, "outputs": outputs})
    return model


def _declared(name: str, x: Tensor) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, element_type(x.dtype), x.shape)


def _input(w: Writer, x: Tensor, name: str) -> Record:
    w.graph.input.append(_declared(name, x))
    step: Record = {"op": "input", "makes": [x.name]}
    if x.name in x.graph.bounds:
        step["sample"] = [np.asarray(end).item() for end in x.graph.bounds[x.name]]
    return step


def _constant(w: Writer, x: Tensor, name: str) -> Record:
    """Values that only repeat are stored once."""
    array = distinct(x.graph.constants[x]) if x.size else x.graph.constants[x]
    stored = name if array.shape == x.shape else w.fresh("values")
    w.graph.initializer.append(onnx.numpy_helper.from_array(array, stored))
    if stored != name:
        w.node("Expand", stored, w.constant(x.shape))
        w.name_last([name])
    return {"op": "constant", "makes": [x.name], "values": stored, "shape": x.shape}


def _op(w: Writer, node: Node, names: dict[Tensor, str]) -> Record:
    builder, keywords = EXPORTERS[type(node.op)](w, node.op, node, [names[x] for x in node.inputs])
    w.name_last([names[x] for x in node.outputs])
    makes, of = ([x.name for x in tensors] for tensors in (node.outputs, node.inputs))
    return {"op": builder, "makes": makes, "of": of, "with": keywords}
