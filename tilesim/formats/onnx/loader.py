"""`load`: from an ONNX model to a graph."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from tilesim.formats.onnx.from_record import restore
from tilesim.formats.onnx.graph_builder import Building
from tilesim.formats.onnx.inputs import input_specs
from tilesim.formats.onnx.model_files import Source, blaming, read_model
from tilesim.formats.onnx.record import read_record
from tilesim.formats.onnx.walk import convert
from tilesim.formats.onnx.weights import Weights
from tilesim.graph.graph import Graph


def load(model: Source, dims: Mapping[str, int] | None = None) -> Graph:
    """The graph of an ONNX file or `ModelProto`. `dims` binds symbolic sizes by name."""
    proto, path = read_model(model)
    record, inputs = read_record(proto), input_specs(proto.graph, dims)
    with blaming("the model"):
        weights = Weights(proto, path)
    if record is None:
        building = Building(weights)
        graph = convert(proto, inputs, building)
        building.warn_of_narrowing()
    else:
        with blaming("the model's tilesim record"):
            graph = restore(record, inputs, proto.graph.initializer, weights)
    if weights.absent:
        warnings.warn(
            f"the model can be profiled but not run, since {len(weights.absent):,} of its weights"
            f" came without values, such as {weights.absent[0]}",
            stacklevel=2,
        )
    return graph
