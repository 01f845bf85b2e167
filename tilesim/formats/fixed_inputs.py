"""Inputs that the user has given values, and that so become constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilesim.base import dtypes
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error, unknown
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.passes.rewriter import Rewriter

Fixed = Mapping[str, Any]


def checked_names(fixed: Fixed | None, inputs: Mapping[str, object]) -> Fixed:
    if not isinstance(fixed, Mapping | None):
        raise Error(f"fixed must be a dict of values by input, found {type(fixed).__name__}")
    for name in fixed or {}:
        if name not in inputs:
            raise Error(f"cannot fix an {unknown('input', name, inputs)}")
    return fixed or {}


def as_input(name: str, values: Any, spec: Spec) -> Array:
    """A copy in the input's dtype. One number fills the input."""
    what = f"the fixed input {name!r}"
    dtype = dtypes.FLOAT if spec.dtype.name == "bfloat16" else spec.dtype
    array = np.array(dtypes.converted(values, dtype, what))
    if array.ndim and array.shape != spec.shape:
        raise Error(f"{what} has shape {spec.shape}, found {array.shape}; give that or one number")
    return np.broadcast_to(array, spec.shape)


def with_fixed_inputs(graph: Graph, fixed: Fixed | None) -> Graph:
    """For a graph that is built already. Its ops stay as they are."""
    fixed = checked_names(fixed, graph.inputs)
    if not fixed:
        return graph
    rewriter = Rewriter(graph)
    for entry in rewriter.entries():
        if isinstance(entry, Tensor) and entry.name in fixed:
            values = as_input(entry.name, fixed[entry.name], entry.spec)
            rewriter.tensors[entry] = rewriter.graph.hold(entry.name, entry.spec, values)
        else:
            rewriter.keep(entry)
    result = rewriter.finish().graph
    result.literals.update(fixed)
    for name in fixed:
        result.bounds.pop(name, None)
        result.input_notes.pop(name, None)
    return result
