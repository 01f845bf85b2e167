"""Rebuild a saved graph from its record, op for op and in the same order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tilesim import ops
from tilesim.base import limits
from tilesim.base.constants import derived
from tilesim.base.errors import unknown
from tilesim.formats.onnx.entries import BUILDERS
from tilesim.formats.onnx.model_files import blaming
from tilesim.formats.onnx.record import Record, decode_context
from tilesim.formats.onnx.weights import Weights
from tilesim.graph.graph import Graph, Training
from tilesim.graph.tensor import Spec, Tensor
from tilesim.layouts.plain_form import decode_layout
from tilesim.ops.optimizers import Optimizer


def restore(
    record: Record,
    inputs: Mapping[str, Spec],
    initializers: Iterable[onnx.TensorProto],
    weights: Weights,
) -> Graph:
    """`inputs` are those that the model declares. A loop's body has its own in the record."""
    graph, stored = Graph(), {each.name: each for each in initializers}
    tensors: dict[str, Tensor] = {}
    graph.reserve(name for step in record["steps"] for name in step["makes"])
    for step in record["steps"]:
        names = step["makes"]
        with blaming(f"{step['op']} {names[0]!r}"):
            if step["op"] == "input":
                sample = tuple(step["sample"]) if "sample" in step else None
                shape, dtype = inputs.get(names[0]) or (step["shape"], step["dtype"])
                made = [graph.input(names[0], shape, dtype, sample=sample)]
            elif step["op"] in ("constant", "state"):
                spec, values = weights.read(stored[step["values"]])
                shape = np.broadcast_shapes(spec.shape, limits.checked_shape(step["shape"]))
                values = derived(functools.partial(np.broadcast_to, shape=shape), values)
                hold = graph.hold if step["op"] == "constant" else graph.hold_state
                made = [hold(names[0], Spec(shape, spec.dtype), values)]
                if step.get("literal", not shape):
                    graph.literals.add(names[0])
            else:
                keywords = dict(step["with"])
                if "body" in keywords:
                    keywords["body"] = restore(keywords["body"], {}, stored.values(), weights)
                context = replace(decode_context(step.get("in", {})), prefix=f"{names[0]}/")
                with graph.within(context):
                    result = _builder(step["op"])(*(tensors[x] for x in step["of"]), **keywords)
                made = [result] if isinstance(result, Tensor) else list(result)
                for tensor, name in zip(made, names, strict=True):
                    graph.rename(tensor, name)
            tensors.update(zip(names, made))
    for name, entry in record["layouts"].items():
        graph.pinned[tensors[name]] = decode_layout(entry, tensors[name].shape, "a pinned layout")
    graph.pinned_splits.update(record.get("splits", {}))
    for name, tensor in record["outputs"].items():
        graph.output(name, tensors[tensor])
    for state, new in record.get("updates", {}).items():
        graph.update(tensors[state], tensors[new])
    graph.cuts_tied_heads = bool(record.get("cuts_tied_heads"))
    graph.per_micro_batch.update(tensors[name].name for name in record.get("per_micro_batch", ()))
    graph.input_notes.update(record.get("input_notes", {}))
    graph.training = _training(record, tensors)
    return graph


def _training(record: Record, tensors: Mapping[str, Tensor]) -> Training | None:
    if (saved := record.get("training")) is not None:
        weights = tuple(tensors[name].name for name in saved["weights"])
        flags = bool(saved["recomputes"]), bool(saved["master_weights"])
        return Training(weights, str(saved["seed"]), *flags)
    # In format 2, a step of training shows only in its ops.
    made = (each.producer for each in tensors.values() if each.producer is not None)
    updated = {x.inputs[0].name: None for x in made if isinstance(x.op, Optimizer)}
    if not updated:
        return None
    return Training(tuple(updated), "backward/constant", bool(record.get("recomputes")))


def _builder(name: str) -> Callable[..., Any]:
    if name in BUILDERS:
        return BUILDERS[name]
    functions = vars(ops)["__all__"]
    if name not in functions:
        raise unknown("op", name, [*BUILDERS, *functions])
    function: Callable[..., Any] = getattr(ops, name)
    return function
