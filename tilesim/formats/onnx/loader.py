"""`load`: from an ONNX model to a graph."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from tilesim.formats.fixed_inputs import Fixed, as_input, with_fixed_inputs
from tilesim.formats.onnx.from_record import restore
from tilesim.formats.onnx.graph_builder import Building
from tilesim.formats.onnx.inputs import input_specs
from tilesim.formats.onnx.model_files import Source, blaming, read_model
from tilesim.formats.onnx.record import read_record
from tilesim.formats.onnx.walk import convert
from tilesim.formats.onnx.weights import Weights
from tilesim.graph.graph import Graph


def load(model: Source, dims: Mapping[str, int] | None = None, fixed: Fixed | None = None) -> Graph:
    """The graph of an ONNX file or `ModelProto`.

    `dims` binds symbolic sizes by name, and `fixed` makes constants of inputs.
    """
    proto, path = read_model(model)
    record, inputs = read_record(proto), input_specs(proto.graph, dims, fixed)
    arrays = {name: as_input(name, values, inputs[name]) for name, values in (fixed or {}).items()}
    with blaming("the model"):
        weights = Weights(proto, path)
    if record is None:
        building = Building(weights)
        graph = convert(proto, inputs, arrays, building)
        building.warn_of_narrowing()
        if building.widened:
            warnings.warn(
                f"weights of {' and '.join(sorted(building.widened))} are dequantised on loading,"
                " so the tiles hold them as floats, and a profile counts them so",
                stacklevel=2,
            )
    else:
        with blaming("the model's tilesim record"):
            graph = restore(record, inputs, proto.graph.initializer, weights)
        graph = with_fixed_inputs(graph, arrays)
    if weights.absent:
        warnings.warn(
            f"the model can be profiled but not run, since {len(weights.absent):,} of its weights"
            f" came without values, such as {weights.absent[0]}",
            stacklevel=2,
        )
    return graph
