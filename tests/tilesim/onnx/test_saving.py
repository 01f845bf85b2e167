"""Saved graphs come back the same, and mean the same to ONNX Runtime."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.support.random_graphs import RandomGraph
from tests.tilesim.onnx.models import SMALL, assert_same, floats, on_runtime, on_tiles
from tilesim import layouts, ops
from tilesim.base import dtypes
from tilesim.extend import Op
from tilesim.formats.onnx.record import attach_record
from tilesim.graph.context import Context, OpOptions

SEEDS = int(os.environ.get("TILESIM_EXAMPLES", "120"))
FIXTURE = Path(__file__).with_name("format_1.onnx")


def node_structure(n):
    op = {**vars(n.op), "body": structure(n.op.body)} if n.op.name == "scan" else n.op
    names = [x.name for x in n.inputs], [x.name for x in n.outputs]
    return op, names, replace(n.context, prefix="")


def structure(g):
    """All that a graph is, and so all that its values and its profile can depend on."""
    return (
        [(x.name, x.spec) for x in g.tensors],
        [node_structure(n) for n in g.nodes],
        {x.name: array.tobytes() for x, array in g.constants.items()},
        {x.name: (layout.key, layout.tiles, layout.dense) for x, layout in g.pinned.items()},
        [(name, x.name) for name, x in g.outputs.items()],
        list(g.inputs),
        g.bounds,
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.onnx"


def round_trip(g, path):
    ts.save(g, path)
    model, loaded = onnx.load(path), ts.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert structure(loaded) == structure(g)
    return model, loaded


def without_record(model):
    del model.metadata_props[:]
    model.producer_name = ""
    return model


def test_random_graphs(path):
    compared = 0
    for seed in range(SEEDS):
        made = RandomGraph(seed)
        model, loaded = round_trip(made.graph, path)
        # ONNX Runtime lacks Graphcore's ops, and mishandles some empty tensors.
        if len(model.opset_import) == 1 and all(x.size for x in loaded.tensors):
            assert_same(on_runtime(model, made.inputs), made.expected.values(), 0, 0)
            compared += 1
    assert compared > SEEDS / 4


def test_random_graphs_keep_their_values_and_their_profile(path):
    for seed in range(SEEDS // 6):
        made = RandomGraph(seed, ["float32"])
        model, loaded = round_trip(made.graph, path)
        target = ts.Target.named("mk2", tiles=made.tiles)
        before, after = (ts.compile(g, target) for g in (made.graph, loaded))
        assert after.profile.to_dict() == before.profile.to_dict()
        for plan in (after, ts.compile(ts.load(without_record(model)), target)):
            results = plan.run(made.inputs, allow_overflow=True)
            assert_same(results.values(), made.expected.values(), 0, 0)


@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_every_dtype_means_to_onnx_runtime_what_it_means_to_numpy(dtype, path):
    kind = np.dtype(dtype).kind
    a, b = (np.array(x).astype(dtype) for x in ([[3, -2, 0], [1, 5, -1]], [[2, 1, 0], [1, 0, 3]]))
    picks = np.uint8([1, 1])
    g, feeds = ts.Graph(), {"x": a, "y": b}
    x, y = (g.input(name, a.shape, dtype) for name in feeds)
    binary = "add multiply maximum minimum equal not_equal less less_equal greater greater_equal"
    pairs = [(getattr(ops, f)(x, y), getattr(np, f)(a, b)) for f in binary.split()]
    pairs += [
        (ops.abs(x), abs(a)),
        (ops.relu(x), np.maximum(a, a.dtype.type(0))),
        (ops.square(x), a * a),
        (ops.where(y, x, y), np.where(b, a, b)),
        (ops.sum(y, 1), b.sum(1)),
        (ops.max(y, 0, keepdims=True), b.max(0, keepdims=True)),
        (ops.pad(x, 1, constant_values=1), np.pad(a, 1, constant_values=1)),
        (ops.gather(x, picks, 1)[::-1], a[::-1, picks]),
    ]
    if kind != "b":
        pairs += [(x - y, a - b), (-x, -a), (y**y, b**b), (ops.multiply_add(x, y, x), a * b + a)]
        pairs += [(ops.scatter_add(x, picks, 2), np.stack([0 * a[0], a[0] + a[1]]))]
    if dtype == "uint64":  # a value that an int64 would take for negative
        pairs += [(ops.max(x, 0), a.max(0))]
    for number, (tensor, _) in enumerate(pairs):
        g.output(f"out{number}", tensor)
    model, _ = round_trip(g, path)
    assert_same(on_runtime(model, feeds), [expected for _, expected in pairs], 0, 0)


def test_layers_and_gradients(path):
    g, feeds = ts.Graph(), {"x": floats(2, 3, 6, 7)}
    x, w = g.input("x", (2, 3, 6, 7), "float32"), g.constant("w", floats(7, 4))
    loss = ops.mean(ops.square(ops.relu(x[:, ::-2] @ w) - 1))
    results = [
        *ts.gradients(loss, [x, w]),
        ops.average_pool(x, 3, 2, 1, ceil_mode=True),
        ops.max_pool(x, 2, 1, 2),
        ops.batch_norm(x, *[g.constant("statistic", abs(floats(3)))] * 4),
        ops.softmax(ops.layer_norm(ops.gelu(x) + ops.gelu(x, approximate=True), 2.0, 1.0)),
        ops.log(ops.sigmoid(ops.tanh(ops.erf(ops.sin(ops.cos(x)))))),
    ]
    for number, tensor in enumerate(results):
        g.output(f"out{number}", tensor)
    model, _ = round_trip(g, path)
    assert_same(on_runtime(model, feeds), on_tiles(g, feeds))


@pytest.mark.parametrize("backward", ["restore", "remap", "identity"])
def test_remaps_and_their_gradients(backward, path):
    g = ts.Graph()
    x, other = (g.input(name, (8, 4), "float16") for name in ("x", "other"))
    y = x
    for like in (None, other, layouts.blocked((8, 4), (2, 4))):
        y = ops.remap(y, like, backward)
    g.output("y", y)
    g.output("grad", ts.gradients(y, [x])[0])
    model, _ = round_trip(g, path)
    remaps = [n.op.backward for n in ts.load(without_record(model)).nodes if n.op.name == "remap"]
    assert remaps[:3] == [backward] * 3


def test_outputs_may_share_names_with_other_tensors(path):
    g = ts.Graph()
    x = g.input("x", (3,), "float32")
    inner = g.rename(-x, "y")
    for name, tensor in {"x": inner, "y": ops.relu(inner), "again": inner, "same": x}.items():
        g.output(name, tensor)
    model, _ = round_trip(g, path)
    a = floats(3)
    assert_same(on_runtime(model, {"x": a}), [-a, np.maximum(-a, 0), -a, a])


def test_a_giant_weight_of_one_value_stays_small(path):
    g = ts.Graph()
    g.output("w", g.constant("w", np.broadcast_to(np.float32(3), (2**18, 2**18))))
    ts.save(g, path)
    (array,) = ts.load(path).constants.values()
    assert path.stat().st_size < 1000
    assert (array.shape, array[9, 9]) == ((2**18, 2**18), 3)


def test_an_own_op_is_refused_and_the_old_file_stays(path):
    @dataclass(frozen=True)
    class Swish(Op):
        def infer(self, x):
            return x.spec

    g = ts.Graph()
    g.output("y", Swish()(g.input("x", (3,), "float32")))
    path.write_bytes(b"old")
    with pytest.raises(ts.Error, match="Swish"):
        ts.save(g, path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def test_a_model_saved_in_format_1_still_loads():
    """The file is never written again: it stands for those that users have."""
    g = ts.load(FIXTURE)
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    plan = ts.compile(g, SMALL)
    result = plan.run({"x": x, "rows": np.int32([2, 0])})["y"]
    expected = np.pad(x[[2, 0], ::-1] * [1, 2, 3, 4] + 0.5, 1, constant_values=-1).sum(0)
    np.testing.assert_array_equal(result, expected)
    assert plan.layout("x") == layouts.blocked((3, 4), (3, 2))
    assert g.bounds == {"rows": (0, 3)}
    assert "multiply_add" in [n.op.name for n in g.nodes]


def test_format_1_with_folded_statistics_still_loads():
    g, x = ts.load(FIXTURE.with_name("format_1_folded.onnx")), floats(2, 3)
    powers = np.exp((x - [1, 0, -1]) / [2, 1, 0.5] * [1, 2, 3] + [0, 1, 0])
    assert_same(on_tiles(g, {"x": x}), [np.float32(powers / powers.sum(1, keepdims=True))])
    assert {"scale", "bias", "mean", "variance"} <= {x.name for x in g.constants}


def with_loops_and_options():
    def step(total, row, weight):
        (doubled,) = ops.scan(lambda value: value * 2, [row], length=2)
        return [total + doubled * weight, ops.softmax(total)]

    g = ts.Graph()
    x, weight = g.input("x", (3, 4), "float32"), g.constant("w", [1.0, 2.0, 3.0, 4.0])
    with g.within(Context(scope="block/0", options=OpOptions("half", 0.25))):
        total, history = ops.scan(step, [x[0]], [x], [weight])
    g.output("total", total)
    g.output("history", history)
    return g


def loops_by_numpy(x):
    totals = np.cumsum([x[0], *(4 * x * np.float32([1, 2, 3, 4]))], axis=0)
    powers = np.exp(totals[:-1])
    return [totals[-1], powers / powers.sum(1, keepdims=True)]


def test_loops_and_options_survive(path):
    model, _ = round_trip(with_loops_and_options(), path)
    assert_same(on_runtime(model, {"x": floats(3, 4)}), loops_by_numpy(floats(3, 4)))


def test_a_model_saved_in_format_2_still_loads():
    g = ts.load(FIXTURE.with_name("format_2.onnx"))
    assert structure(g) == structure(with_loops_and_options())
    assert_same(on_tiles(g, {"x": floats(3, 4)}), loops_by_numpy(floats(3, 4)))


def test_a_newer_format_is_refused():
    model = onnx.load(FIXTURE)
    next(entry for entry in model.metadata_props if entry.key == "tilesim.format").value = "4"
    with pytest.raises(ts.Error, match=r"format 4.*newer tilesim"):
        ts.load(model)


def test_an_edited_model_does_what_its_nodes_say(path):
    g = ts.Graph()
    g.output("y", ops.relu(g.input("x", (3,), "float32")))
    model, _ = round_trip(g, path)
    model.graph.node[0].op_type = "Neg"
    with pytest.warns(UserWarning, match="changed since tilesim saved it"):
        edited = ts.load(model)
    assert_same(on_tiles(edited, {"x": floats(3)}), [-floats(3)])


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record.pop("outputs"),
        lambda record: record["steps"][-1].update(op="nothing"),
        lambda record: record["steps"][-1].update({"with": {"axis": [9]}}),
        lambda record: record["layouts"]["x"].update(tiles=2),
        lambda record: record["layouts"]["x"].update(boxes="AAAA"),
        lambda record: record["layouts"].update(y=record["layouts"]["x"]),
    ],
)
def test_a_bad_record_is_refused(damage):
    model = onnx.load(FIXTURE)
    record = json.loads(next(e.value for e in model.metadata_props if e.key == "tilesim.graph"))
    damage(record)
    attach_record(model, record)
    with pytest.raises(ts.Error, match="tilesim record"):
        ts.load(model)
