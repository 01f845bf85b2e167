"""Model files, the tensors in them, and their external data."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tilesim.base.dtypes import DType
from tilesim.base.errors import Error, OutOfMemoryError
from tilesim.base.stamps import Stamp
from tilesim.formats.onnx.node_order import subgraphs


class ReadModel(NamedTuple):
    proto: onnx.ModelProto  # without its external data
    file: Stamp | None


Source = str | os.PathLike[str] | onnx.ModelProto | ReadModel
# What NumPy and onnx raise at a model that makes no sense.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Name the part of the model at hand in a refusal, be it ours, NumPy's or onnx's."""
    try:
        yield
    except Error as cause:
        raise type(cause)(f"{what}: {cause}") from None
    except MemoryError:
        raise OutOfMemoryError(f"{what}: the host has too little memory for it") from None
    except MALFORMED as cause:
        raise Error(f"{what} is malformed: {cause}") from cause


def read_model(source: Source) -> ReadModel:
    if isinstance(source, ReadModel):
        return source
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise Error("the model has no graph")
        return ReadModel(source, None)
    if not isinstance(source, str | os.PathLike):
        raise Error(f"load: expected a path or an onnx.ModelProto, found {type(source).__name__}")
    path = Path(source)
    file = Stamp(path.absolute())
    try:
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise Error(f"{path} is not an ONNX model: it is larger than the format's 2 GiB")
        data = path.read_bytes()
    except (OSError, ValueError) as cause:
        raise Error(f"cannot read model {path}: {getattr(cause, 'strerror', cause)}") from None
    refusal = f"{path} is truncated, or is not an ONNX model"
    try:
        model = onnx.load_model_from_string(data)
    except Exception:  # the class depends on protobuf's back end
        raise Error(f"{refusal}: its {len(data):,} bytes do not parse") from None
    if not model.HasField("graph") or not model.opset_import:
        raise Error(f"{refusal}: it has no {'opset' if model.HasField('graph') else 'graph'}")
    return ReadModel(model, file)


def dtype_of(element_type: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise Error(f"element type {element_type} is not one of ONNX's") from None


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    """The model's graph, its functions' nodes, and every subgraph."""
    waiting = [model.graph, *(onnx.GraphProto(node=each.node) for each in model.functions)]
    while waiting:
        yield (graph := waiting.pop())
        waiting += [subgraph for proto in graph.node for subgraph in subgraphs(proto)]


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in all_graphs(model):
        yield from graph.initializer
        for proto in graph.node:
            yield from (attribute.t for attribute in proto.attribute if attribute.HasField("t"))
