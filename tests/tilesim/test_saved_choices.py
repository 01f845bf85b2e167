"""`g.pin`, `plan.save`, and choices as a strategy."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilesim as ts
from tests.support.random_graphs import RandomGraph
from tests.support.running import run_on_garbage
from tilesim import layouts, ops
from tilesim.layouts.plain_form import decode_layout
from tilesim.workloads.models import bert

CHIP = ts.Target.named("mk2", tiles=8)
FORMAT_1 = Path(__file__).with_name("choices_format_1.json")
WEIGHT = np.arange(256 * 16, dtype=np.float32).reshape(256, 16) % 3 - 1


def model(rows=16, axis=0):
    g = ts.Graph()
    trunk = g.input("trunk", (rows, 16), "float32", layouts.blocked((rows, 16), (1, 8)))
    y = trunk + g.input("x", (rows, 256), "float32") @ g.constant("w", WEIGHT)
    g.output("y", ops.reverse(y, [axis]))
    return g


@pytest.mark.parametrize("seed", range(12))
def test_saved_choices_give_the_same_profile_and_values(seed, tmp_path):
    case, path = RandomGraph(200 + seed), tmp_path / "choices.json"
    target = ts.Target.named("mk2", tiles=case.tiles)
    plan = ts.compile(case.graph, target, ("search", "search-memory", "unwind")[seed % 3])
    plan.save(path)
    again = ts.compile(RandomGraph(200 + seed).graph, target, path)
    assert again.profile.to_dict() == plan.profile.to_dict()


def test_format_1_opens_whole():
    plan = ts.compile(model(), CHIP, str(FORMAT_1))
    saved = json.loads(FORMAT_1.read_text())
    assert "lands" in saved["ops"]["matmul:1"]
    assert plan.layout("matmul:1") == layouts.blocked((16, 16), (1, 8))
    assert "as 'search' chose it" in plan.explain("w")
    x, trunk = np.ones((16, 256), np.float32), np.eye(16, dtype=np.float32)
    y = run_on_garbage(plan, {"x": x, "trunk": trunk})["y"]
    np.testing.assert_array_equal(y, (trunk + x @ WEIGHT)[::-1])


@pytest.mark.parametrize(
    ("graph", "target", "options", "difference"),
    [
        (model(rows=24), CHIP, {}, r"'trunk', the shape was \[16, 16\], and is now \[24, 16\]"),
        (model(axis=1), CHIP, {}, r"'reverse:1', the \w+ attribute was \[0\], and is now \[1\]"),
        (model(), ts.Target.named("mk2", tiles=9), {}, "target's tiles was 8, and is now 9"),
        (model(), CHIP, {"precision": "half"}, "precision was 'model', and is now 'half'"),
    ],
)
def test_choices_for_something_else_are_refused(graph, target, options, difference):
    with pytest.raises(ts.Error, match=difference):
        ts.compile(graph, target, FORMAT_1, **options)


def looped(step=ops.add, **options):
    g = ts.Graph()
    with g.options(**options):
        (y,) = ops.scan(step, [g.input("start", (4,), "f")], [g.input("x", (3, 4), "f")])
    g.output("y", y)
    return g


def test_choices_know_a_loops_body_and_a_blocks_options(tmp_path):
    plan, path = ts.compile(looped(), CHIP), tmp_path / "choices.json"
    plan.save(path)
    assert ts.compile(looped(), CHIP, path).profile == plan.profile
    with pytest.raises(ts.Error, match=r"body's .* was 'add:1', and is now 'multiply:1'"):
        ts.compile(looped(ops.multiply), CHIP, path)
    with pytest.raises(ts.Error, match=r"g.options was \{\}, and is now \{'partials': 'half'"):
        ts.compile(looped(partials="half"), CHIP, path)


def split(**changes):
    fields = {"parts": [1, 1, 1, 1, 8, 1], "order": "gkbyxn", "pass_axis": "n", "passes": 1}
    return {"ops": {"matmul:1": {"option": {**fields, **changes}}}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format": 3}, "upgrade tilesim"),
        ({"kind": None}, "holds no choices"),
        ({"layouts": {}}, "is damaged"),
        ({"ops": {"matmul:2": {}}}, "did you mean 'matmul:1'"),
        ({"order": {"matmul:1": 1, "add:1": 0, "reverse:1": 2}}, "before an op that it needs"),
        (split(parts=[1, 4, 1, 1, 4, 1]), "at most 8 tiles"),
        (split(pass_axis="k", passes=3), "cannot run in 3 passes"),
        (split(order="gggggg"), "each of the axes"),
    ],
)
def test_an_edited_file_is_checked(changes, words, tmp_path):
    path = tmp_path / "edited.json"
    path.write_text(json.dumps({**json.loads(FORMAT_1.read_text()), **changes}))
    with pytest.raises(ts.Error, match=words):
        ts.compile(model(), CHIP, path)


def test_a_loaded_models_tensor_is_pinned_by_name(tmp_path):
    ts.save(model(), tmp_path / "model.onnx")
    g, layout = ts.load(tmp_path / "model.onnx"), layouts.blocked(WEIGHT.shape, (2, 3))
    g.pin("w", layout)
    assert ts.compile(g, CHIP, "search").layout("w") == layout.on(8)
    with pytest.raises(ts.Error, match="'w' is now pinned to another layout"):
        ts.compile(g, CHIP, FORMAT_1)


@pytest.mark.parametrize(
    ("name", "words"), [("ww", "did you mean 'w'"), ("y", "shape"), ("x", "shape")]
)
def test_a_bad_pin_is_refused(name, words):
    with pytest.raises(ts.Error, match=words):
        model().pin(name, layouts.linear((3,), 2))


def step_of_training():
    g, rng = ts.Graph(), np.random.default_rng(0)
    x = g.input("x", (16, 32), "float32")
    for layer in range(3):
        weight = g.constant(f"w{layer}", rng.standard_normal((32, 32), np.float32) / 6)
        x = ops.layer_norm(ops.relu(x @ weight))
    g.output("y", x)
    return ts.training(g, "mse")


@pytest.mark.parametrize("name", ["format_1_training", "format_2_training"])
def test_the_choices_of_a_pipeline_that_trains_open_whole(name):
    path, target = (
        FORMAT_1.with_name(f"choices_{name}.json"),
        ts.Target.named("mk2", tiles=32, chips=2),
    )
    plan, saved = (
        ts.compile(step_of_training(), target, path, micro_batches=4),
        json.loads(path.read_text()),
    )
    for weight in ("w0", "w1", "w2"):
        layout = decode_layout(saved["layouts"][saved["tensors"][weight]], (32, 32), weight)
        assert plan.layout(weight) == layout
    assert not plan.profile.unused_chips


def test_a_table_of_format_1_is_used_where_it_lies():
    graph, target = bert(sequence=8, layers=2, hidden=64), ts.Target.named("mk2", tiles=32)
    plan = ts.compile(
        graph, target, FORMAT_1.with_name("choices_format_1_half.json"), precision="half"
    )
    gather = next(total for total in plan.profile.by_type if total.name == "gather")
    assert gather.exchange_bytes < 30_522 * 64 // 10
