"""A graph's constants and ops as ONNX nodes, and as the steps of a record."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx

from tilesim.base.constants import distinct, resolved
from tilesim.formats.onnx.composites import composite_entry
from tilesim.formats.onnx.entries import EXPORTERS, Entry
from tilesim.formats.onnx.record import Record, encode_context
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts.plain_form import encode_layout
from tilesim.lowering.op import Composite, stand_ins


def write_graph(w: Writer, graph: Graph, names: Mapping[Tensor, str]) -> Record:
    """`names` has each tensor's name in the model. The caller declares the inputs and outputs."""
    steps = []
    for entry in graph.in_order():
        if isinstance(entry, Node):
            steps.append(_op(w, entry, names))
        elif entry in graph.constants or entry in graph.states:
            steps.append(_constant(w, entry, names[entry]))
        else:
            steps.append(_input(entry))
    layouts = {x.name: encode_layout(layout) for x, layout in graph.pinned.items()}
    outputs = {name: x.name for name, x in graph.outputs.items()}
    record: Record = {"steps": steps, "layouts": layouts, "outputs": outputs}
    if graph.pinned_splits:
        record["splits"] = graph.pinned_splits
    if graph.updates:
        record["updates"] = {state.name: new.name for state, new in graph.updates.items()}
    if graph.cuts_tied_heads:
        record["cuts_tied_heads"] = True
    if own := sorted(x.name for x in graph.states if x.name in graph.per_micro_batch):
        record["per_micro_batch"] = own
    if graph.training is not None:
        weights, seed, recomputes, master_weights, _ = graph.training
        record["training"] = {
            "weights": weights,
            "seed": seed,
            "recomputes": recomputes,
            "master_weights": master_weights,
        }
    if graph.input_notes:
        record["input_notes"] = graph.input_notes
    return record


def _input(x: Tensor) -> Record:
    step: Record = {"op": "input", "makes": [x.name], "shape": x.shape, "dtype": x.dtype.name}
    if x.name in x.graph.bounds:
        step["sample"] = [np.asarray(end).item() for end in x.graph.bounds[x.name]]
    return step


def _constant(w: Writer, x: Tensor, name: str) -> Record:
    """Values that only repeat are stored once."""
    w.stem = name
    is_state = x in x.graph.states
    whole = resolved(x.graph.states[x]) if is_state else x.graph.constants[x]
    array = distinct(whole) if x.size else whole
    stored = name if array.shape == x.shape else w.fresh("values")
    w.initializers.append(onnx.numpy_helper.from_array(array, stored))
    if stored != name:
        w.node("Expand", stored, w.constant(x.shape))
        w.name_results([name])
    kind = "state" if is_state else "constant"
    step: Record = {"op": kind, "makes": [x.name], "values": stored, "shape": x.shape}
    if x.ndim and x.name in x.graph.literals:
        step["literal"] = True
    elif not x.ndim and x.graph.is_parameter(x):
        step["literal"] = False
    return step


def _op(w: Writer, node: Node, names: Mapping[Tensor, str]) -> Record:
    builder, keywords = _write_op(w, node, names) or composite_entry(node.op)
    makes, of = ([x.name for x in tensors] for tensors in (node.outputs, node.inputs))
    step = {"op": builder, "makes": makes, "of": of, "with": keywords}
    if context := encode_context(node.context):
        step["in"] = context
    return step


def _write_op(w: Writer, node: Node, names: Mapping[Tensor, str]) -> Entry | None:
    w.stem = names[node.outputs[0]]
    exporter = EXPORTERS.get(type(node.op), write_expansion)
    entry = exporter(w, node.op, node, [names[x] for x in node.inputs])
    w.name_results([names[x] for x in node.outputs])
    return entry


def write_expansion(w: Writer, op: Composite, node: Node, xs: list[str]) -> None:
    operands = stand_ins(node.inputs)
    results, spare = op.expanded(operands), operands[0].graph
    names = dict(zip(operands, xs))
    names.update({x: w.fresh(x.name) for x in spare.tensors if x not in names})
    for entry in spare.in_order():
        if isinstance(entry, Node):
            _write_op(w, entry, names)
        elif entry not in operands:
            _constant(w, entry, names[entry])
    w.give(*(names[x] for x in results))
