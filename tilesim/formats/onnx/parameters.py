"""Which of a model's initializers are its parameters, and what an exporter has made of them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import onnx

from tilesim.ops.parameters import Origin

_TYPES = onnx.TensorProto
FLOATS = (_TYPES.FLOAT, _TYPES.FLOAT16, _TYPES.BFLOAT16, _TYPES.DOUBLE)


@dataclass
class Parameters:
    """`own` has the initializers that are parameters under their own names."""

    own: set[str]
    are_declared: bool = False  # by an exporter, and not only presumed
    # For a value wherever it is used, and for one use: a node's first output and an input's place.
    of_value: dict[str, list[Origin]] = field(default_factory=lambda: defaultdict(list))
    of_use: dict[tuple[str, int], list[Origin]] = field(default_factory=lambda: defaultdict(list))


def float_initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    return {each.name: each for each in graph.initializer if each.data_type in FLOATS}


def presumed(graph: onnx.GraphProto) -> Parameters:
    """For a file that does not say."""
    return Parameters({name for name, each in float_initializers(graph).items() if each.dims})
