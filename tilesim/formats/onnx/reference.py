"""Work out a node of constants with ONNX's reference implementation."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping

import numpy as np
import onnx

from tilesim.dtypes import Array
from tilesim.passes.folding import FOLDED_ELEMENTS


def evaluate(proto: onnx.NodeProto, opset: int, arrays: Mapping[str, Array]) -> list[Array] | None:
    """An array for each named output, or None if the node is faulty or a result is large."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
    operands = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = onnx.helper.make_graph([proto], "node", [], outputs, operands)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(proto, context)
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        if any(_size(output) > FOLDED_ELEMENTS for output in inferred.graph.output):
            return None
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(model).run(None, {})
    except Exception:  # it raises all kinds, and the caller has a better refusal
        return None
    if all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind not in "OUS" for x in results):
        return [np.asarray(x) for x in results]
    return None


def _size(declared: onnx.ValueInfoProto) -> int:
    return math.prod(dim.dim_value or 1 for dim in declared.type.tensor_type.shape.dim)
