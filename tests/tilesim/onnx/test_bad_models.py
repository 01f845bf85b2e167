"""Every bad model gets a `ts.Error` that names the cause."""

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import floats, model_of, node, parsed

X = floats(1, 2, 4, 4)


def test_unsupported_ops_are_listed_at_once():
    nodes = [
        node("Det", "x", "a", name="first"),
        node("Det", "a", "b", name="second"),
        node("Relu", "b", "y", domain="my.own"),
    ]
    with pytest.raises(ts.Error) as refusal:
        ts.load(model_of(nodes, {"x": X}))
    assert "Det: 2 nodes, such as the node 'first'" in str(refusal.value)
    assert "my.own.Relu: 1 node, such as the node that makes 'y'" in str(refusal.value)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("Relu", "x", name="r", slope=2), "Relu node 'r': attribute 'slope' is not supported"),
        (node("Relu", "x x"), "input 1, 'x', is not supported"),
        (node("Add", "x"), "input 1 is missing"),
        (node("Add", "x nowhere"), "defines 'nowhere'"),
        (node("Add", "x y"), "cycle"),
        (node("Add", "x streamed"), "share one dtype, found float32 and int64"),
        (node("Add", "x odd", name="sum"), "Add node 'sum'.*do not broadcast"),
        (node("Relu", "x", "x"), "defined twice"),
        (node("Relu", "x", "z"), "output 'y': no node"),
        (node("Reshape", "x streamed"), "its shape 'streamed' is data-dependent"),
        (node("Reshape", "x big"), "cannot fill"),
        (node("Squeeze", "x", axes=[0]), "attribute 'axes' is not supported in opset 20"),
        (node("Softmax", "x", axis=4), "out of range"),
        (node("Softmax", "x", axis=1.0), "must be of type INT"),
        (node("Gather", "x big"), "index into axis 0"),
        (node("Range", "zero big one"), "length of a range"),
        (node("Cast", "x", to=onnx.TensorProto.FLOAT8E4M3FN), "float8_e4m3fn is not supported"),
        (node("Relu", "x", __partials_type="DOUBLE"), "__partials_type"),
        (node("Relu", "x", __available_memory=7.0), "at most 1"),
        (node("Gelu", "x", approximate="tan"), "did you mean 'tanh'"),
        (node("Relu", "x", "z y"), "output 1, 'y', is not supported"),
        (node("MaxPool", "x", kernel_shape=[2]), "2 spatial axes"),
        (node("Dropout", "x one yes"), "rate must be at least 0 and below 1"),
        (node("BatchNormalization", "x odd odd odd odd", "y mean"), "need training_mode"),
        (node("Constant", "", value_string="a"), "'value_string' is not supported"),
    ],
)
def test_a_bad_node(bad, message):
    constants = {"odd": floats(3), "zero": 0, "one": 1, "big": 2**39, "yes": True}
    with pytest.raises(ts.Error, match=message):
        ts.load(model_of([bad], {"x": X, "streamed": np.array([32])}, constants))


@pytest.mark.parametrize("opset", [0, 1000])
def test_an_opset_out_of_range(opset):
    with pytest.raises(ts.Error, match=f"opset {opset} of ai.onnx; opsets 1 to"):
        ts.load(model_of([node("Relu", "x")], {"x": X}, opset=opset))


def test_things_that_are_no_model(tmp_path):
    (tmp_path / "text.onnx").write_text("this is not a model\n")
    for source, message in [
        (tmp_path / "text.onnx", "not an ONNX model"),
        (tmp_path / "absent.onnx", "No such file"),
        (tmp_path, "cannot read"),
        (onnx.ModelProto(), "no graph"),
        (7, "expected a path"),
    ]:
        with pytest.raises(ts.Error, match=message):
            ts.load(source)


def small_network():
    nodes = [
        node("Conv", "x w", "a", pads=[1, 1, 1, 1], name="conv"),
        node("AveragePool", "a", "b", kernel_shape=[2, 2]),
        node("Pad", "b pads", "c", mode="reflect"),
        node("Reshape", "c shape", "d"),
        node("Split", "d", "e y", axis=1, num_outputs=2),
    ]
    constants = {"w": floats(2, 2, 1, 1), "pads": [0, 0, 1, 1] * 2, "shape": [0, -1]}
    return model_of(nodes, {"x": X}, constants).SerializeToString()


def test_a_file_cut_anywhere(tmp_path):
    data, path = small_network(), tmp_path / "cut.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ts.Error, match="truncated"):
            ts.load(path)


def test_a_damaged_file_loads_or_is_refused(tmp_path):
    rng, path, refusals = np.random.default_rng(0), tmp_path / "damaged.onnx", 0
    intact = np.frombuffer(small_network(), np.uint8)
    for _ in range(1000):
        data = intact.copy()
        data[rng.integers(len(data))] ^= 1 << int(rng.integers(8))
        path.write_bytes(data.tobytes())
        try:
            assert ts.load(path).outputs
        except ts.Error:
            refusals += 1
    assert refusals > 500


def test_every_refused_node_is_listed_also_in_subgraphs_and_functions():
    model = parsed("""g (float[2,2] x, bool b, int64[1] s) => (y, z, w) {
        found = NonZero(x)
        flat = Reshape(x, s)
        y = own.Call(flat)
        z = If(b) <then_branch = t () => (u) { u = Unique(x) },
                   else_branch = e () => (v) { v = Neg(x) }>
        w = BitCast<to = 6>(found)
        dead = StringConcat(x, x)
    }
    <domain: "own", opset_import: ["": 20]> Call (a) => (c) { c = Det(a) }""")
    with pytest.raises(ts.Error) as refusal:
        ts.load(model)
    listed = dict(line.strip().split(": ", 1) for line in str(refusal.value).splitlines()[1:])
    assert set(listed) == {"BitCast", "Det", "If", "NonZero", "Reshape", "Unique"}
    assert "its condition 'b' is data-dependent" in listed["If"]


def test_a_function_that_calls_itself():
    model = parsed("""g (float[2] x) => (y) { y = own.Again(x) }
    <domain: "own", opset_import: ["": 20, "own": 1]> Again (a) => (c) { c = own.Again(a) }""")
    with pytest.raises(ts.Error, match="may call itself"):
        ts.load(model)


def test_a_random_op_is_never_folded():
    graph = ts.load(model_of([node("RandomUniformLike", "w")], {}, {"w": X}))
    assert graph.outputs["y"].producer.op.name == "draw"
