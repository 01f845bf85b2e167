"""What loads with no converter of its own: constants, functions, old opsets, branches, loops."""

import numpy as np
import onnx
import pytest
from onnx import helper

import tilesim as ts
from tests.tilesim.onnx.models import (
    agreeing,
    assert_same,
    floats,
    model_of,
    node,
    on_tiles,
    op_names,
    parsed,
)

X = floats(3, 4)


def test_any_op_of_constants_is_folded():
    text = """g (float[3,4] x) => (y) {
        volume = Det(square)  shares = Softmax(square)  total = ReduceSum(shares)
        scale = Mul(volume, total)  y = Mul(x, scale)
    }"""
    assert op_names(agreeing(parsed(text, square=floats(3, 3)), x=X)) == ["multiply"]


def test_nodes_and_weights_that_no_output_needs_are_dropped():
    model = parsed("g (float[3,4] x) => (y) { a = NonZero(x)  b = own.Odd(a, text)  y = Neg(x) }")
    model.graph.initializer.append(helper.make_tensor("text", onnx.TensorProto.STRING, [], [b"a"]))
    assert [x.name for x in ts.load(model).tensors] == ["x", "y"]


def test_functions_with_attributes_optional_inputs_and_calls_of_their_own():
    text = """g (float[3,4] x) => (y, z) {
        h = own.Outer<slope = 0.5>(x)  y, z = own.Inner(h, top)
    }
    <domain: "own", opset_import: ["": 20, "own": 1]>
    Outer <slope> (a) => (c) { h, unused = own.Inner<alpha: float = @slope>(a)  c = Neg(h) }
    <domain: "own", opset_import: ["": 20]>
    Inner <alpha: float = 0.25> (a, most) => (c, h) {
        h = LeakyRelu<alpha: float = @alpha>(a)  c = Clip(h, , most)
    }"""
    graph = ts.load(parsed(text, top=np.float32(0.1)))
    z = np.where(X < 0, X * -0.5, X * -0.25)
    assert_same(on_tiles(graph, {"x": X}), [np.minimum(z, np.float32(0.1)), z])


def test_an_op_that_onnx_defines_as_a_function():
    text = "g (float[3,4] x) => (y) { y = CenterCropPad<axes = [0]>(x, rows) }"
    agreeing(parsed(text, rows=[6]), x=X)
    with pytest.raises(ts.Error, match="Unrecognized attribute: axis"):
        ts.load(parsed(text.replace("axes", "axis"), rows=[6]))


def test_an_old_opset_is_raised_beside_ops_that_onnx_does_not_know():
    text = """g (float[3,4] x) => (y) {
        same = ai.graphcore.Nop(x)
        sum = Add<broadcast = 1, axis = 0>(same, column)
        y = Gemm<broadcast = 1>(sum, w, b)
    }"""
    column, w, b = floats(3), floats(4, 2), floats(2)
    graph = ts.load(parsed(text, 6, column=column, w=w, b=b))
    assert_same(on_tiles(graph, {"x": X}), [(X + column[:, None]) @ w + b])


@pytest.mark.parametrize(("size", "op"), [(12, "negative"), (1, "relu")])
def test_only_the_branch_that_is_taken_is_loaded(size, op):
    text = """g (float[3,4] x) => (y) {
        n = Size(x)  same = Equal(n, size)
        y = If(same) <then_branch = a () => (t) { t = Neg(x) },
                      else_branch = b () => (t) { t = Relu(x) }>
    }"""
    assert op_names(agreeing(parsed(text, size=size), x=X)) == [op]


def test_a_loop_of_known_length_is_one_op(tmp_path):
    text = """g (float[3,4] x) => (y, z) {
        y, z = Loop(n, yes, start) <body = b (int64 i, bool on, float[4] h) => (still, next, out) {
            row = Gather(x, i)  mixed = MatMul(h, w)  next = Add(mixed, row)
            out = Reshape(next, shape)  still = Identity(on)
        }>
    }"""
    constants = {"n": 3, "yes": True, "start": floats(4), "shape": [2, 2]}
    graph = agreeing(parsed(text, **constants, w=floats(4, 4)), x=X)
    assert op_names(graph) == ["scan"]
    ts.save(graph, tmp_path / "loop.onnx")
    plain = onnx.load(tmp_path / "loop.onnx")
    plain.producer_name = ""
    del plain.metadata_props[:]
    assert op_names(agreeing(plain, x=X)) == ["scan"]


def test_a_loop_whose_steps_differ_is_unrolled():
    text = """g (float[3,4] x) => (y, z) {
        y, z = Loop(n, yes, x) <body = b (int64 i, bool on, float[?,4] h) => (still, next, out) {
            next = Concat<axis = 0>(h, x)  out = Neg(x)  still = Less(i, last)
        }>
    }"""
    graph = agreeing(parsed(text, n=2**62, yes=True, last=2), x=X)
    assert graph.outputs["y"].shape == (12, 4)


def test_a_loop_of_constants_can_give_a_shape():
    text = """g (float[3,4] x) => (y) {
        shape = Loop(n, yes, start) <body = b (int64 i, bool on, int64[1] h) => (still, next) {
            next = Add(h, h)  still = Identity(on)
        }>
        y = Reshape(x, shape)
    }"""
    assert ts.load(parsed(text, n=2, yes=True, start=[3])).outputs["y"].shape == (12,)


def test_a_loop_whose_end_depends_on_the_data_is_refused():
    text = """g (float x) => (y) {
        y = Loop(n, yes, x) <body = b (int64 i, bool on, float h) => (still, next) {
            next = Add(h, h)  still = Less(next, x)
        }>
    }"""
    with pytest.raises(ts.Error, match=r"Loop.*length is data-dependent"):
        ts.load(parsed(text, n=5, yes=True))


def test_a_scan_along_other_axes_and_backward():
    text = """g (float[3,4] x) => (y, z) {
        y, z = Scan(start, x) <
            num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[3] h, float[3] column) => (float[3] next, float[3] out) {
                next = Add(h, column)  out = Neg(next)
            }>
    }"""
    assert op_names(agreeing(parsed(text, start=floats(3)), x=X)).count("scan") == 1


def test_the_batched_scan_of_opset_8_is_refused():
    text = """g (float[1,1,4] x) => (y) {
        y = Scan("", start, x) <num_scan_inputs = 1, body = b (float[4] h, float[4] row) => (next) {
            next = Add(h, row)
        }>
    }"""
    with pytest.raises(ts.Error, match="opset 8 is not supported"):
        ts.load(parsed(text, 8, start=floats(1, 4)))


def test_a_modules_path_is_the_scope():
    old = node("Neg", "x", "a", name="/encoder/layer.0/dense/Neg")
    new = node("Relu", "a", name="node_relu")
    path = "['', 'encoder', 'encoder.layer.0', 'encoder.layer.0.dense', 'relu_3']"
    new.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=path)
    graph = ts.load(model_of([old, new], {"x": X}))
    assert [each.context.scope for each in graph.nodes] == ["encoder/layer.0/dense"] * 2


HALVES = np.full((2, 64), 200, np.float16)


@pytest.mark.parametrize(
    ("only", "x", "expected"),
    [
        (node("Gemm", "x x", transB=1, alpha=1e-8), HALVES, 200 * 200 * 64e-8),
        (node("Gemm", "x x c", transB=1, beta=1e5), HALVES * 0, 1e5 / 2**10),
        (node("Mean", "x x x"), HALVES * 300, 60000),
        (node("ReduceSumSquare", "x"), np.full((2, 2048), 2.0**-13, np.float16), 2.0**-14),
    ],
)
def test_half_neither_overflows_nor_vanishes_on_the_way(only, x, expected):
    graph = ts.load(model_of([only], {"x": x}, {"c": np.float16(2.0**-10)}))
    (result,) = on_tiles(graph, {"x": x})
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, expected, 1e-3)
