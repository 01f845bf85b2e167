"""`load`: from an ONNX model to a graph."""

from __future__ import annotations

from collections.abc import Mapping

from tilesim.formats.onnx.converting import convert
from tilesim.formats.onnx.inputs import input_specs
from tilesim.formats.onnx.reading import Source, read_model
from tilesim.graph.graph import Graph


def load(model: Source, dims: Mapping[str, int] | None = None) -> Graph:
    """The graph of an ONNX file or `ModelProto`. `dims` binds symbolic sizes by name."""
    proto, folder = read_model(model)
    return convert(proto, input_specs(proto.graph, dims), folder)
