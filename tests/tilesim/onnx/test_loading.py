"""Sizes, folding, names and sample ranges."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tilesim as ts
from tests.tilesim.onnx.models import (
    SMALL,
    assert_same,
    declared,
    floats,
    model_of,
    node,
    on_runtime,
    on_tiles,
)
from tilesim.formats.onnx import input_shapes

X = floats(2, 6)


def symbolic():
    model = model_of([node("Add", "x b")], {"x": ("float32", ["batch", None, 6])}, {"b": X[0]})
    model.graph.input.append(declared("b", X[0]))
    return model


def test_sizes_are_bound_by_name_and_an_input_with_an_initializer_is_a_constant():
    model = symbolic()
    before = model.SerializeToString()
    graph = ts.load(model, {"batch": 3, "x:1": 2})
    assert {name: x.shape for name, x in graph.inputs.items()} == {"x": (3, 2, 6)}
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        (None, r"unbound sizes 'batch' \(of input 'x'\), 'x:1'.*--dim batch=1"),
        ({"bacth": 1}, "did you mean 'batch'"),
        ({"batch": -1}, "dim 'batch' must be at least 0"),
        ({"batch": 1.5}, "whole number"),
        ({"batch": 2**40, "x:1": 2}, "input 'x'.*limit"),
        ([1], "dict of sizes"),
    ],
)
def test_sizes_are_never_guessed(dims, message):
    with pytest.raises(ts.Error, match=message):
        ts.load(symbolic(), dims)


def test_sizes_named_by_a_question_mark_are_separate_and_hints_are_quoted():
    model = model_of([node("Relu", "x")], {"x": ("float32", ["past + 1", "?", "?"])})
    with pytest.raises(ts.Error, match=r"--dim 'past \+ 1=1' or"):
        ts.load(model)
    assert ts.load(model, {"past + 1": 1, "x:1": 2, "x:2": 3}).inputs["x"].shape == (1, 2, 3)


def test_input_shapes_needs_no_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(symbolic(), path, save_as_external_data=True, location="data", size_threshold=0)
    (tmp_path / "data").unlink()
    assert input_shapes(path) == {"x": ("batch", None, 6)}


def test_shape_arithmetic_leaves_no_op_and_no_constant():
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "width"),
        node("Cast", "width", "wide", to=onnx.TensorProto.DOUBLE),
        node("Div", "wide three", "third"),
        node("CastLike", "third one", "rows"),
        node("Concat", "rows rest", "sizes", axis=0),
        node("Reshape", "x sizes"),
    ]
    constants = {"one": [1], "three": 3.0, "rest": [-1, 2], "unused": X}
    graph = ts.load(model_of(nodes, {"x": X}, constants))
    assert [(x.name, x.shape) for x in graph.tensors] == [("x", (2, 6)), ("y", (2, 3, 2))]


@pytest.mark.filterwarnings("ignore:float64 becomes")
def test_a_giant_weight_is_profiled_without_host_memory():
    side = 2**17
    nodes = [
        node("ConstantOfShape", "flat", "ones", value=numpy_helper.from_array(np.ones(1))),
        node("Reshape", "ones square", "matrix"),
        node("Transpose", "matrix", "turned"),
        node("Cast", "turned", "narrow", to=onnx.TensorProto.FLOAT),
        node("Mul", "narrow half", "w"),
        node("Add", "x w"),
    ]
    constants = {"flat": [side**2], "square": [side, side], "half": np.float32(0.5)}
    graph = ts.load(model_of(nodes, {"x": ("float32", [side])}, constants))
    ((weight, array),) = graph.constants.items()
    assert (weight.name, array.strides, array[5, 7]) == ("w", (0, 0), 0.5)
    profile = ts.compile(graph, SMALL).profile
    assert profile.total_bytes > 4 * side**2
    assert not profile.fits


@pytest.mark.parametrize(
    ("last", "op"),
    [
        (node("Expand", "column square"), "broadcast"),
        (node("MatMul", "column row"), "matmul"),
        (node("Add", "column row"), "add"),
        (node("Gather", "rows picks"), "gather"),
        (node("Concat", "giant row", axis=0), "concat"),
        (node("Pad", "giant pads"), "pad"),
        (node("ReduceSum", "giant"), "sum"),
        (node("Tile", "row tall"), "reshape"),
    ],
)
def test_a_giant_constant_expression_is_left_to_the_tiles(last, op):
    side = 2**15
    constants = {
        "column": floats(side, 1),
        "row": floats(1, side),
        "rows": floats(2, side),
        "square": [side, side],
        "tall": [side, 1],
        "picks": np.arange(side) % 2,
        "pads": [1] * 4,
    }
    model = model_of([node("ConstantOfShape", "square", "giant"), last], {}, constants)
    tracemalloc.start()
    try:
        graph = ts.load(model)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    assert graph.outputs["y"].producer.op.name == op


def test_names_survive_and_helpers_are_named_after_their_node():
    nodes = [
        node("Gemm", "x w b", "hidden", name="dense", transB=1),
        node("Identity", "hidden", "alias"),
        node("Relu", "alias"),
    ]
    graph = ts.load(model_of(nodes, {"x": X}, {"w": floats(3, 6), "b": floats(3)}))
    names = ["x", "w", "dense/transpose", "dense/matmul", "b", "hidden", "y"]
    assert [x.name for x in graph.tensors] == names
    assert ts.compile(graph, SMALL).layout("w").shape == (3, 6)


def test_empty_repeated_and_clashing_node_names():
    nodes = [
        node("Softmax", "x", "a", name="n"),
        node("Softmax", "a", "n/exp", name="n"),
        node("LeakyRelu", "n/exp", "b"),
        node("Add", "b b/constant", "n/max:2", name="x"),
        node("Identity", "x", "y"),
    ]
    model = model_of(nodes, {"x": X}, {"b/constant": X}, "n/max:2 y x b/constant")
    graph = ts.load(model)
    assert {"n/exp", "n/max:2", "b/constant"} <= {x.name for x in graph.tensors}
    model.graph.node[1].name = "other"  # ONNX Runtime refuses a repeated name
    assert_same(on_tiles(graph, {"x": X}), on_runtime(model, {"x": X}))


def test_nodes_may_come_in_any_order():
    model = model_of([node("Relu", "a"), node("Neg", "x", "a")], {"x": X})
    assert_same(on_tiles(ts.load(model), {"x": X}), [np.maximum(-X, 0)])


def test_indices_get_the_range_of_their_smallest_table():
    nodes = [
        node("Transpose", "ids", "turned"),
        node("Cast", "turned", "wide", to=onnx.TensorProto.INT64),
        node("Gather", "large wide", "a"),
        node("Gather", "small ids", "b", axis=1),
        node("Cast", "bytes", "picks", to=onnx.TensorProto.INT64),
        node("Gather", "large picks", "c"),
        node("Neg", "mask", "d"),
    ]
    inputs = {"ids": ("int32", [2, 3]), "bytes": ("int8", [2]), "mask": ("int64", [2])}
    tables = {"large": floats(300, 2), "small": floats(2, 9)}
    graph = ts.load(model_of(nodes, inputs, tables, "a b c d"))
    assert graph.bounds == {"ids": (0, 9), "bytes": (0, 128)}


def test_only_what_pytorch_calls_a_parameter_is_trained():
    kind = "pkg.torch.export.graph_signature.InputSpec.kind"
    folded = "pkg.onnxscript.optimizer.folded_from"
    marks = {
        "a.weight": {kind: "PARAMETER"},
        "table": {kind: "BUFFER"},
        "turned": {folded: "['b.weight', 'val_1']"},
        "scale": {folded: "['val_1', 'val_2']"},
        "unmarked": {},
    }
    x = np.ones(3, np.float32)
    model = model_of([node("Sum", " ".join(["x", *marks]))], {"x": x}, dict.fromkeys(marks, x))
    signature = "p_a: PARAMETER target='a.weight'\np_b: PARAMETER target='b.weight'"
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    onnx.helper.set_metadata_props(model.graph, {key: signature})
    for name, metadata in marks.items():
        onnx.helper.set_metadata_props(model.graph.value_info.add(name=name), metadata)
    trained = ts.training(ts.load(model), "mse").training.weights
    assert trained == ("a.weight", "turned")
