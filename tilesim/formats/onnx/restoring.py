"""Rebuild a saved graph from its record, op for op and in the same order."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tilesim import ops
from tilesim.formats.onnx.reading import blaming, read_array
from tilesim.formats.onnx.record import Record, decode_layout
from tilesim.formats.onnx.values import same_dtype
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.elementwise.op import Elementwise, formula_named
from tilesim.ops.windows.pooling import Pool


def _elementwise(*xs: Tensor, formula: str, dtype: str) -> Tensor:
    inspect.signature(formula_named(formula).on_tile).bind(*xs)
    same_dtype(*(xs[1:] if formula == "where" else xs))
    return Elementwise(formula_named(formula), np.dtype(dtype))(*xs)


def _sum_pool(x: Tensor, **window: Any) -> Tensor:
    """No function makes this op alone, so a max pool in a spare graph checks its windows."""
    spare = Graph()
    ops.max_pool(spare.input("x", *x.spec), **window)
    checked = spare.nodes[0].op
    assert isinstance(checked, Pool)
    return Pool("sum", checked.windows)(x)


def _pad(x: Tensor, widths: list[list[int]], bits: str) -> Tensor:
    fill = np.frombuffer(bytes.fromhex(bits), x.dtype.newbyteorder("<"))
    return ops.pad(x, widths, constant_values=fill[0])


# The names and the keywords are part of the saved format.
BUILDERS: dict[str, Callable[..., Any]] = {
    "broadcast": ops.broadcast_to,
    "concat": lambda *xs, axis: ops.concat(xs, axis),
    "conv": ops.conv,
    "elementwise": _elementwise,
    "gather": ops.gather,
    "matmul": ops.matmul,
    "max": ops.max,
    "max_pool": ops.max_pool,
    "mean": ops.mean,
    "normalize_image": ops.normalize_image,
    "pad": _pad,
    "remap": ops.remap,
    "reshape": ops.reshape,
    "reverse": ops.reverse,
    "scatter_add": ops.scatter_add,
    "slice": lambda x, slices: x[tuple(slice(*part) for part in slices)],
    "spline_basis": ops.spline_basis,
    "spline_weighting": ops.spline_weighting,
    "sum": ops.sum,
    "sum_pool": _sum_pool,
    "transpose": ops.transpose,
}


def restore(
    record: Record,
    inputs: Mapping[str, Spec],
    initializers: Iterable[onnx.TensorProto],
    folder: Path | None,
) -> Graph:
    graph, stored = Graph(), {each.name: each for each in initializers}
    tensors: dict[str, Tensor] = {}
    # Ops are made under a scope that no saved name is in, and then renamed.
    scope = "_" * max(len(name) for step in record["steps"] for name in step["makes"])
    for step in record["steps"]:
        names = step["makes"]
        with blaming(f"{step['op']} {names[0]!r}"):
            if step["op"] == "input":
                sample = tuple(step["sample"]) if "sample" in step else None
                made = [graph.input(names[0], *inputs[names[0]], sample=sample)]
            elif step["op"] == "constant":
                array = np.broadcast_to(read_array(stored[step["values"]], folder), step["shape"])
                made = [graph.constant(names[0], array)]
            else:
                with graph.scope(scope):
                    result = BUILDERS[step["op"]](*(tensors[x] for x in step["of"]), **step["with"])
                made = list(result) if isinstance(result, tuple) else [result]
                for tensor, name in zip(made, names, strict=True):
                    graph.rename(tensor, name)
            tensors.update(zip(names, made))
    for name, entry in record["layouts"].items():
        graph.pinned[tensors[name]] = decode_layout(entry, tensors[name].shape)
    for name, tensor in record["outputs"].items():
        graph.output(name, tensors[tensor])
    return graph
