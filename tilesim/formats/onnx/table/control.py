"""Branches and loops."""

from __future__ import annotations

import onnx

from tilesim import limits
from tilesim.dtypes import BOOL
from tilesim.errors import Error
from tilesim.formats.onnx.entries import Entry, exports, restores
from tilesim.formats.onnx.exporting import write_graph
from tilesim.formats.onnx.writer import Writer, declared
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.ops.loops.scanning import MOST_ITERATIONS, Scan


@exports(Scan)
def _write_scan(w: Writer, op: Scan, node: Node, xs: list[str]) -> Entry:
    body, own = onnx.GraphProto(name=w.fresh("body")), op.carried + op.sequences
    arguments = list(op.body.inputs.values())
    names = dict(zip(arguments[own:], xs[own:]))  # a body sees the names around it
    names.update({x: w.fresh(x.name) for x in op.body.tensors if x not in names})
    body.input.extend(declared(names[x], x.spec) for x in arguments[:own])
    operands = xs[:own]
    if not op.sequences:  # ONNX takes the length from a sequence
        operands.append(w.filled(0, [op.length], BOOL))
        body.input.append(declared(w.fresh("step"), Spec((), BOOL)))
    with w.into(body):
        record = write_graph(w, op.body, names)
        for x in op.body.outputs.values():
            body.output.append(declared(w.node("Identity", names[x]), x.spec))
    w.node("Scan", *operands, body=body, num_scan_inputs=len(operands) - op.carried)
    counts = {"length": op.length, "carried": op.carried, "sequences": op.sequences}
    return "scan", {"body": record, **counts}


@restores("scan")
def _restore_scan(
    *xs: Tensor, body: Graph, length: int, carried: int, sequences: int
) -> tuple[Tensor, ...]:
    limits.integer(length, "the length", 0, MOST_ITERATIONS)
    limits.integer(carried, "the number of carried tensors", 0, len(xs))
    limits.integer(sequences, "the number of sequences", 0, len(xs) - carried)
    wanted = [x.spec for x in body.inputs.values()]
    for position in range(carried, carried + sequences):
        wanted[position] = Spec((length, *wanted[position].shape), wanted[position].dtype)
    if wanted != [x.spec for x in xs]:
        raise Error("its inputs are not those of its body")
    return Scan(body, length, carried, sequences).apply(*xs)
