"""A loaded model trains its own parameters, whatever its file or the loader has made of them."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import SMALL, floats, op_names, parsed

HERE = Path(__file__).parent
FEEDS = {"ids": [[0, 3, 3], [4, 1, 2]], "target": np.ones((2, 4, 5))}
LAYERS = {f"{x}.{y}" for x in ("first", "second", "dense", "mix") for y in ("weight", "bias")}
EXPORTERS = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])


def assert_trains_as_in_torch(graph, exporter):
    in_torch = json.loads(onnx.load(HERE / f"{exporter}.onnx").metadata_props[0].value)
    plan = ts.compile(ts.training(graph, "mse", "sgd", 0.1), SMALL)
    losses = [plan.run(FEEDS)["loss"] for _ in in_torch["losses"]]
    np.testing.assert_allclose(losses, in_torch["losses"], rtol=1e-4)
    table = "head.weight" if exporter == "dynamo" else "words.weight"
    assert set(plan.weights()) == {"token", "heat", table, *LAYERS}
    np.testing.assert_allclose(plan.weights()["dense.weight"], in_torch["dense.weight"], atol=1e-5)


@EXPORTERS
def test_merged_tied_expanded_and_dropped_parameters_train_as_in_torch(exporter, tmp_path):
    graph = ts.load(HERE / f"{exporter}.onnx")
    assert_trains_as_in_torch(graph, exporter)
    ts.save(graph, tmp_path / "again.onnx")
    again = ts.load(tmp_path / "again.onnx")
    assert again.training is None and ts.compile(again).profile == ts.compile(graph).profile
    assert_trains_as_in_torch(again, exporter)


def test_a_model_saved_in_format_3_keeps_its_parameters():
    assert_trains_as_in_torch(ts.load(HERE / "format_3.onnx"), "dynamo")


@EXPORTERS
def test_a_parameter_that_the_exporter_folded_is_refused_with_a_way_out(exporter):
    graph = ts.load(HERE / f"{exporter}_folded.onnx")
    with pytest.raises(ts.Error, match=r"has folded .*optimize=False.*`weights`"):
        ts.training(graph, "mse")
    assert ts.training(graph, "mse", weights=["dense.bias"]).training.weights == ("dense.bias",)


def test_a_stored_array_names_the_parameter_that_it_is():
    graph = ts.load(HERE / "torchscript.onnx")
    (stored,) = (x for x in graph.constants if x.name.startswith("onnx::") and x.shape == (4, 4))
    assert ts.training(graph, "mse", weights=stored).training.weights == ("dense.weight",)


def after_one_step(model, x, **keywords):
    """By how much each weight falls, when the loss is the sum of the output."""
    graph = ts.load(model)
    loss = next(iter(graph.outputs.values())).sum()
    plan = ts.compile(ts.training(graph, loss, "sgd", 1, **keywords), SMALL)
    before = plan.weights()
    plan.run({"x": x})
    return {name: before[name] - now for name, now in plan.weights().items()}


X, W = floats(3), floats(1, 3)[0]


@pytest.mark.parametrize(
    ("nodes", "gradient"),
    [
        ("v = Add(w, one)", X),
        ("v = Exp(w)", X * np.exp(W)),
        ("v = Gather(w, places)", [0, X[2], X[0] + X[1]]),
        ("v = MatMul(w, w)", 2 * X.sum() * W),
        ("n = ReduceL2(w)  v = Div(w, n)", (X - W * (X @ W) / (W @ W)) / np.linalg.norm(W)),
    ],
)
def test_a_weight_trains_through_arithmetic_that_inference_folds(nodes, gradient):
    text = f"g (float[3] x) => (y) {{ {nodes}  y = Mul(x, v) }}"
    model = parsed(text, w=W, one=np.float32(1), places=np.int64([2, 2, 1]))
    assert set(op_names(ts.load(model))) <= {"reshape", "multiply"}
    np.testing.assert_allclose(after_one_step(model, X)["w"], gradient, atol=1e-5)


@pytest.mark.filterwarnings("ignore:bfloat16 becomes float32")
def test_so_does_one_in_bfloat16():
    w = np.array([1, 2, 3], ml_dtypes.bfloat16)
    model = parsed("g (bfloat16[3] x) => (y) { v = Mul(w, w)  y = Mul(x, v) }", w=w)
    np.testing.assert_allclose(after_one_step(model, X)["w"], X * [2, 4, 6], atol=1e-5)


def test_a_small_weight_that_a_loop_sees_is_trained():
    text = """g (float[2, 3] x) => (y) {
        y = Scan<num_scan_inputs = 1, body = b (row) => (out) { out = Mul(row, w) }>(x)
    }"""
    x = floats(2, 3)
    np.testing.assert_allclose(after_one_step(parsed(text, w=W), x)["w"], x.sum(0), atol=1e-5)


@pytest.mark.parametrize(
    "nodes", ["d = DequantizeLinear(q, scale)", "c = Cast<to = 1>(q)  d = Mul(c, scale)"]
)
def test_a_quantisation_scale_is_no_weight(nodes):
    text = f"g (float[3] x) => (y) {{ {nodes}  h = MatMul(x, d)  y = Mul(h, w) }}"
    model = parsed(text, q=np.ones((3, 3), np.int8), scale=np.float32([1, 2, 3]), w=W)
    assert list(after_one_step(model, X)) == ["w"]


@pytest.mark.parametrize("edit", ["comment", "node", "metadata"])
def test_an_edited_model_keeps_its_updates_or_is_refused(edit, tmp_path):
    g = ts.Graph()
    total = g.state("total", np.float32([0]))
    g.update(total, total + 1)
    g.output("y", total * 2)
    ts.save(g, tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    if edit == "comment":
        model.graph.node[-1].doc_string = "a comment"
        plan = ts.compile(ts.load(model), SMALL)
        assert [plan.run({})["y"] for _ in range(3)] == [0, 2, 4]
        return
    if edit == "node":
        model.graph.node[-1].name = "renamed"
    else:
        del model.metadata_props[:]
    with pytest.raises(ts.Error, match="lose the updates of its states"):
        ts.load(model)
