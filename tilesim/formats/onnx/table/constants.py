"""Ops whose results are known while loading."""

from __future__ import annotations

import math

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT64, Array
from tilesim.base.errors import Error
from tilesim.formats.graph_builder import Stored
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    same_dtype,
)

LONGEST_RANGE = 2**24


@converts("Constant")
def _constant(node: OnnxNode) -> Array | Stored:
    for kind, dtype in (("FLOAT", FLOAT), ("FLOATS", FLOAT), ("INT", INT64), ("INTS", INT64)):
        if node.has(name := f"value_{kind.lower()}"):
            return np.array(node.attribute(name, kind), dtype)
    if not node.has("value"):
        node.refuse_unread()
    return node.stored("value")


@converts("ConstantOfShape")
def _constant_of_shape(node: OnnxNode) -> Array:
    value = node.array("value").reshape(()) if node.has("value") else np.zeros((), FLOAT)
    shape = limits.checked_shape(node.known_ints(0, "shape"))
    return np.broadcast_to(value, shape)


@converts("EyeLike")
def _eye_like(node: OnnxNode) -> Array:
    shape, dtype = node.spec(0)
    if len(shape) != 2:
        raise Error(f"its input has shape {shape}; it must be a matrix")
    limits.integer(math.prod(shape), "the size of an identity matrix", most=LONGEST_RANGE)
    dtype = node.dtype("dtype") if node.has("dtype") else dtype
    return np.eye(shape[0], shape[1], node.integer("k", 0), dtype)


@converts("Shape")
def _shape(node: OnnxNode) -> Array:
    shape = node.spec(0).shape
    return np.array(shape[node.integer("start", 0) : node.integer("end", len(shape))], INT64)


@converts("Size")
def _size(node: OnnxNode) -> Array:
    return np.array(node.spec(0).size, INT64)


@converts("Range")
def _range(node: OnnxNode) -> Array:
    roles = enumerate(("start", "limit", "delta"))
    start, limit, delta = (node.known(position, role).item() for position, role in roles)
    dtype = same_dtype(node.spec(0), node.spec(1), node.spec(2))
    node.integer("stash_type", 1)  # the steps below are at least as precise as it can ask
    if not delta:
        raise Error("its delta is 0")
    count = (
        -((start - limit) // delta) if dtype.kind in "iu" else math.ceil((limit - start) / delta)
    )
    limits.integer(count, "the length of a range", most=LONGEST_RANGE)
    return np.asarray(start + np.arange(max(count, 0)) * delta).astype(dtype)
