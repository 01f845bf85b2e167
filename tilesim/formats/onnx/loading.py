"""`load`: from an ONNX model to a graph."""

from __future__ import annotations

from collections.abc import Mapping

from tilesim.formats.onnx.converting import convert
from tilesim.formats.onnx.inputs import input_specs
from tilesim.formats.onnx.reading import Source, blaming, read_model
from tilesim.formats.onnx.record import read_record
from tilesim.formats.onnx.restoring import restore
from tilesim.graph.graph import Graph


def load(model: Source, dims: Mapping[str, int] | None = None) -> Graph:
    """The graph of an ONNX file or `ModelProto`. `dims` binds symbolic sizes by name."""
    proto, folder = read_model(model)
    record, inputs = read_record(proto), input_specs(proto.graph, dims)
    if record is None:
        return convert(proto, inputs, folder)
    with blaming("the model's tilesim record"):
        return restore(record, inputs, proto.graph.initializer, folder)
