"""Small ONNX models, and the two ways to run them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilesim as ts
from tilesim.passes.fold_parameters import fold_parameters

SMALL = ts.Target.named("mk2", tiles=8)


def node(op_type, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `_` leaves an optional one out."""
    inputs, outputs = ([x.strip("_") for x in names.split()] for names in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, **attributes)


def declared(name, like):
    """`like` is an array, or (dtype, shape)."""
    dtype, shape = like if isinstance(like, tuple) else (like.dtype, like.shape)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def model_of(nodes, inputs=None, constants=None, outputs="y", opset=20):
    graph = helper.make_graph(
        nodes,
        "test",
        [declared(name, like) for name, like in (inputs or {}).items()],
        [onnx.ValueInfoProto(name=name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def single_node(op_type, operands, outputs=1, constant=(), opset=21, **attributes):
    """A model and its feeds. None leaves an operand out, and `constant` lists positions."""
    names = ["_" if x is None else f"x{position}" for position, x in enumerate(operands)]
    feeds = {name: np.asarray(x) for name, x in zip(names, operands) if x is not None}
    constants = {
        name: feeds.pop(name) for name in (f"x{each}" for each in constant) if name in feeds
    }
    results = " ".join(f"y{number}" for number in range(outputs))
    made = node(op_type, " ".join(names), results, **attributes)
    model = model_of([made], feeds, constants, results, opset)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.ir_version = 10
    return model, feeds


def parsed(text, opset=20, **constants):
    """From ONNX's text form. It may use the domains `own`, `com.microsoft` and `ai.graphcore`."""
    imports = f'"": {opset}, "own": 1, "com.microsoft": 1, "ai.graphcore": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def on_tiles(graph, feeds):
    return list(ts.compile(graph, SMALL).run(feeds, allow_overflow=True).values())


def on_runtime(model, feeds):
    onnxruntime = pytest.importorskip("onnxruntime")  # it has no build for the newest Python
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    feeds = {name: np.asarray(array) for name, array in feeds.items()}
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def agreeing(model, **feeds):
    """The model's graph, once it is seen to give what ONNX Runtime gives."""
    graph = ts.load(model)
    assert_same(on_tiles(graph, feeds), on_runtime(model, feeds))
    return graph


def op_names(graph):
    """Of the ops that inference leaves to the tiles."""
    return [each.op.name for each in fold_parameters(graph).graph.nodes]


def assert_same(results, expected, rtol=1e-4, atol=1e-5):
    for result, wanted in zip(results, expected, strict=True):
        if np.asarray(wanted).dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol, atol, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)
