"""Formulas, gathers and scatters: saved, loaded back, and run by ONNX Runtime."""

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.support.running import folded
from tests.tilesim.onnx.models import assert_same, floats, model_of, node, on_runtime
from tests.tilesim.onnx.test_saving import round_trip, without_record
from tests.tilesim.ops.test_formulas import FUNCTIONS
from tilesim import ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_saved(path, function, *arrays, rtol=1e-4, reference=folded):
    """The saved nodes give what tilesim does, which other tests check."""
    g, feeds = ts.Graph(), {f"x{i}": array for i, array in enumerate(arrays)}
    g.output("y", function(*(g.input(name, a.shape, a.dtype) for name, a in feeds.items())))
    model, _ = round_trip(g, path / "saved.onnx")
    assert_same(on_runtime(model, feeds), [reference(function, *arrays)], rtol, atol=rtol / 100)
    ts.load(without_record(model))


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-4), ("float16", 1e-2)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_saved_functions_of_floats(tmp_path, name, dtype, rtol):
    x = np.array([-3.5, -2.5, -0.7, -1e-3, 1e-3, 0.5, 1.5, 4], dtype)
    check_saved(tmp_path, lambda x: getattr(ops, name)(x, *FUNCTIONS[name][0]), x, rtol=rtol)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
@pytest.mark.parametrize(
    "function",
    [
        *(ops.mod, ops.fmod, ops.left_shift, ops.right_shift, ops.bitwise_xor, ops.logical_or),
        lambda a, b: ops.clip(ops.bitwise_not(a), b, 100),
        lambda a, b: ops.trunc(ops.floor(a)) + ops.reciprocal(b),
        lambda a, b: ops.logical_and(ops.bitwise_not(a < b), ops.logical_not(ops.isnan(a))),
    ],
)
def test_saved_functions_of_integers(tmp_path, function, dtype):
    values = np.array([-128, -7, 1, 3, 9, 70]).astype(dtype)
    check_saved(tmp_path, function, values[:, None], values)


@pytest.mark.parametrize("dtype", ["float16", "int32", "bool"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: ops.gather_elements(x, index, 1),
        lambda x, index: ops.gather_nd(x, index[:, :1], 1),
        lambda x, index: ops.scatter_elements(x, index, x[:, 1:], 0, "max"),
        lambda x, index: ops.scatter_nd(x, index, x[0], "mul"),
        lambda x, index: ops.one_hot(index, 3, 1, x[0, :2]),
        lambda x, index: ops.triu(x, 1),
    ],
)
def test_saved_indexing(tmp_path, function, dtype):
    x = np.array([[0, 2, 3], [4, 0, 6], [7, 8, 0]]).astype(dtype)
    check_saved(tmp_path, function, x, np.int8([[0, -1], [2, 1], [1, 1]]))


@pytest.mark.parametrize(
    ("made", "end"),
    [
        (node("GatherElements", "x index", axis=1), 3),
        (node("GatherND", "x index"), 3),
        (node("ScatterElements", "x index updates"), 5),
        (node("ScatterND", "x index row"), 3),
    ],
)
def test_made_up_indices_are_in_range(made, end):
    constants = {"x": floats(5, 3), "updates": floats(4, 2), "row": floats(4)}
    graph = ts.load(model_of([made], {"index": ("int64", (4, 2))}, constants))
    assert graph.bounds["index"] == (0, end)


def test_a_scattered_mean_counts_the_old_value_and_rounds_down():
    constants = {"x": np.int32([1, 5, -1]), "index": [0, 0, -1], "updates": np.int32([4, 6, -2])}
    made = node("ScatterElements", "x index updates", reduction="mean")
    graph = ts.load(model_of([made], {}, constants, opset=onnx.defs.onnx_opset_version()))
    assert graph.constants[graph.outputs["y"]].tolist() == [3, 5, -2]


def test_positions_that_are_worked_out_while_loading_give_a_view():
    nodes = [node("Add", "counting one", "picks"), node("Gather", "x picks")]
    constants = {"counting": [0, 2, 4], "one": 1}
    graph = ts.load(model_of(nodes, {"x": floats(6, 2)}, constants))
    assert [made.op.name for made in graph.nodes] == ["slice"]
