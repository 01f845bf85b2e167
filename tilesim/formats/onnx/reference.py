"""Work out a node of constants with ONNX's reference implementation."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import onnx.version_converter

from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.formats.onnx import functions
from tilesim.formats.onnx.node_order import label, subgraphs
from tilesim.graph.tensor import Spec
from tilesim.passes.fold_constants import FOLDED_ELEMENTS

# The reference gives some older ops their later meaning, such as Softmax's axis.
OLDEST_TRUSTED = 13
# It or the version converter gives these another meaning before that opset, or in any: they take a
# zero point for each row or channel as one for each column, or round a coordinate differently.
MISREAD_BEFORE = {
    "Hardmax": 13,
    "Resize": 11,
    **dict.fromkeys(("Upsample", "MatMulInteger", "ConvInteger"), math.inf),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv"), math.inf),
}
RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
# Layers that it is slow at, and weights that are meant to stay small on the tiles.
LEFT_TO_THE_TILES = {
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "LpPool", "LRN", "MaxPool"),
    *("GRU", "LSTM", "RNN", "DequantizeLinear"),
}


def takes(proto: onnx.NodeProto, opset: int) -> bool:
    """It reads no external data, and a subgraph could loop for ever."""
    if functions.schema_of(proto, opset) is None or any(subgraphs(proto)):
        return False
    if functions.is_outdated(proto, opset) or opset < MISREAD_BEFORE.get(proto.op_type, 0):
        return False
    external = any(attribute.t.external_data for attribute in proto.attribute)
    return not external and not proto.op_type.startswith(RANDOM)


def evaluate(proto: onnx.NodeProto, opset: int, arrays: Sequence[Array]) -> list[Array] | None:
    """From and for the named inputs and outputs. None if the node is faulty or a result large."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
    named = dict(zip(filter(None, proto.input), arrays))
    try:
        functions.check(proto, opset)
        operands = [onnx.numpy_helper.from_array(array, name) for name, array in named.items()]
        graph = onnx.helper.make_graph([proto], "node", [], outputs, operands)
        graph.node[0].domain = ""
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        if any(_size(output) > FOLDED_ELEMENTS for output in model.graph.output):
            return None
        if opset < OLDEST_TRUSTED:
            model = onnx.version_converter.convert_version(model, OLDEST_TRUSTED)
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(model).run(None, {})
    except Exception:  # it raises all kinds, and the caller has a better refusal
        return None
    if all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind not in "OUS" for x in results):
        return [np.asarray(x) for x in results]
    return None


def output(proto: onnx.NodeProto, opset: int, name: str, spec: Spec, *arrays: Array) -> Array:
    """One result, of a node whose operands were not at hand while loading."""
    if (results := evaluate(proto, opset, arrays)) is None:
        raise Error(f"{label(proto)}: its constant operands are not valid for it")
    result = dict(zip(filter(None, proto.output), results))[name]
    return result.astype(spec.dtype).reshape(spec.shape)


def _size(declared: onnx.ValueInfoProto) -> int:
    return math.prod(dim.dim_value or 1 for dim in declared.type.tensor_type.shape.dim)
