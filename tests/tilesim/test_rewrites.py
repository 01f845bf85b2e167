"""The moves of a search that change the graph, against NumPy and against their formulas."""

import json
import math

import numpy as np
import pytest

import tilesim as ts
from tests.support.chips import check_on_chips, scatter_ops
from tests.support.random_graphs import RandomGraph
from tests.support.random_programs import RandomProgram
from tests.support.rewrites import REWRITTEN, every_rewrite
from tests.support.running import run_on_garbage
from tilesim import ops
from tilesim.kernels import expressions
from tilesim.strategies.gains import Kind
from tilesim.strategies.rewrites import PASSES
from tilesim.workloads import WORKLOADS

RNG = np.random.default_rng(0)


def chip(tiles=16, **keys):
    return ts.Target.named("mk2", tiles=tiles, **keys)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def rewritten(plan):
    rewrites = plan._placement.rewrites
    return {} if rewrites is None else rewrites.record()


def parts(plan):
    return [step.part or step.op for step in plan.profile.steps if step.kind == "compute"]


def test_random_graphs_under_every_rewrite_equal_numpy():
    made = set()
    with every_rewrite():
        for seed in range(30):
            case = RandomGraph(seed, ("float32", "float16"), REWRITTEN)
            made.update(rewritten(case.check("search", inplace=seed % 5 > 0)))
    assert made == set(PASSES)


@pytest.mark.parametrize("seed", range(100, 106))
def test_rewrites_hold_on_several_chips_and_in_a_pipeline(seed):
    case = RandomGraph(seed, ("float32",), REWRITTEN)
    scatter_ops(case.graph, 2, case.rng, in_order=True)
    with every_rewrite():
        check_on_chips(case, 2, [None, 3][seed % 2], "search")


@pytest.mark.parametrize("seed", range(1, 12, 2))
def test_rewrites_hold_with_states_gradients_and_training(seed):
    with every_rewrite(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.random_programs.SHORT", {})
        RandomProgram(seed).check("search", inplace=True)


def test_a_fused_chain_is_one_vertex_with_the_bits_of_its_ops_and_compiles_nothing_new():
    def plans(function):
        g = ts.Graph()
        g.output("y", function(g.input("x", (6, 1200), "float16"), normal(1200).astype("e")))
        return ts.compile(g, chip(2)), ts.compile(g, chip(2), "search")

    inputs = {"x": normal(6, 1200)}
    for function in (
        lambda x, row: ops.sigmoid(x * row) * x,
        lambda x, row: ops.sigmoid(ops.sigmoid(x) * row * x),
    ):
        plain, fused = plans(function)
        assert len(parts(fused)) == 1
        assert fused.run(inputs)["y"].tobytes() == plain.run(inputs)["y"].tobytes()
    assert len(expressions.evaluate._compiled) == 1


def test_a_fused_loop_saves_a_store_and_a_load_for_each_value_in_a_register():
    g = ts.Graph()
    a, b = (g.input(name, (1200,), "float32") for name in "ab")
    g.output("y", ops.exp(a + b))
    vectors = 1200 // 6 // 2
    launch, start, loop = 82, 11 + 6 * 29, (3 - 1) + (6 - 1)
    assert ts.compile(g, chip(1), "search").profile.cycles == launch + start + 6 * loop * vectors


def dense(m=8, k=2048, n=16):
    g, (w, bias) = ts.Graph(), (normal(k, n), normal(n))
    x, trunk = g.input("x", (m, k), "float32"), g.input("trunk", (m, n), "float32")
    product = g.rename(x @ g.constant("w", w), "product")
    g.output("y", ops.cast(ops.relu(product + g.constant("bias", bias)) + trunk, "float16"))
    inputs = {"x": normal(m, k), "trunk": normal(m, n)}
    return g, inputs, np.maximum(inputs["x"] @ w + bias, 0) + inputs["trunk"]


def test_bias_activation_residual_and_cast_are_done_as_the_partials_are_summed():
    g, inputs, expected = dense(k=256)
    g.pin_split("product", next(x for x in ts.compile(g, chip()).splits("product") if x.chosen))
    assert len(parts(ts.compile(g, chip(), "search"))) == 3
    g.pinned_splits.clear()
    plan = ts.compile(g, chip(), "search")
    assert parts(plan) == ["matmul+fused"] * 2
    assert "sums its partials does add, relu, add, cast" in plan.explain("y")
    assert plan.explain("product").startswith("'product' is never stored")
    assert any(split.chosen for split in plan.splits("product"))
    assert plan.wish("product", 0).shape == (8, 256)
    for result in (plan.run(inputs), run_on_garbage(plan, inputs)):
        np.testing.assert_allclose(result["y"], expected, 2e-3, 2e-3)


def test_what_a_product_takes_stays_stored_though_it_is_added_to_the_result_too():
    g, x, w = ts.Graph(), normal(8, 16), normal(16, 16)
    hidden = ops.relu(g.input("x", x.shape, "float32"))
    g.output("y", hidden @ w + hidden)
    found = ts.compile(g, chip(4), "search").run({"x": x})["y"]
    np.testing.assert_allclose(found, x.clip(0) @ w + x.clip(0), 1e-4, 1e-4)


def test_a_pinned_tensor_is_not_fused_away():
    g, _, _ = dense(k=64)
    g.pin("product", pinned := ts.layouts.blocked((8, 16), (2, 1)))
    assert ts.compile(g, chip(), "search").layout("product") == pinned.on(16)


@pytest.fixture(scope="module")
def bert():
    g = WORKLOADS["bert"](layers=1, hidden=64, sequence=16)
    return g, ts.compile(g, chip(64), "search")


def test_attention_is_merged_scaled_and_fused_and_gives_the_same_values(bert):
    g, plan = bert
    record = rewritten(plan)
    assert record["fold"] == [["layer0/attention/multiply"]]
    assert [name.split("/")[2] for name in record["merge"][0]] == ["query", "key", "value"] * 2
    inputs = {name: RNG.integers(0, 2, (1, 16)).astype(x.dtype) for name, x in g.inputs.items()}
    expected = ts.compile(g, chip(64), "popart").run(inputs)["logits"]
    np.testing.assert_allclose(plan.run(inputs)["logits"], expected, 1e-4, 1e-4)
    tensors = [tensor for tensor in g.tensors if tensor.name != "layer0/attention/constant"]
    assert [plan.layout(tensor).shape for tensor in tensors] == [x.shape for x in tensors]
    with pytest.raises(ts.Error, match="once the search has changed"):
        plan.layout("layer0/attention/constant")
    assert all(plan.explain(step.name) for step in plan.profile.steps)


def test_savings_add_up_to_the_gain_over_a_rule(bert):
    g, plan = bert
    rule = ts.compile(g, plan.target, plan.started_from).profile.cycles
    assert sum(saving.cycles for saving in plan.savings) == rule - plan.profile.cycles
    assert {Kind.FUSING, Kind.MERGING, Kind.SCALES} <= {saving.kind for saving in plan.savings}


def test_saved_choices_replay_the_rewrites_and_refuse_those_that_do_not_hold(bert, tmp_path):
    (g, plan), path = bert, tmp_path / "c.json"
    plan.save(path)
    again = ts.compile(g, plan.target, path)
    assert again.profile == plan.profile
    again.save(tmp_path / "again.json")
    saved = json.loads(path.read_text())
    assert json.loads((tmp_path / "again.json").read_text())["rewrites"] == saved["rewrites"]
    for rewrites, words in [({"drop": [["logits"]]}, "does not hold"), ({"fuze": []}, "'fuse'")]:
        path.write_text(json.dumps({**saved, "rewrites": rewrites}))
        with pytest.raises(ts.Error, match=words):
            ts.compile(g, plan.target, path)


@pytest.mark.parametrize("strategy", ["popart", "unwind", "search-layouts", "search-memory"])
def test_no_other_strategy_changes_the_graph(strategy):
    assert parts(ts.compile(dense(k=64)[0], chip(4), strategy))[-3:] == ["relu", "add", "cast"]


@pytest.mark.parametrize(
    ("factor", "dtype", "is_shared", "is_folded"),
    [(0.125, "e", False, True), (1e-4, "e", False, False), (8, "f", True, False)],
)
def test_a_scale_is_folded_only_where_that_is_safe(factor, dtype, is_shared, is_folded):
    g = ts.Graph()
    w = g.constant("w", normal(16, 16).astype(dtype))
    g.output("y", g.input("x", (4, 16), w.dtype) @ w * factor)
    if is_shared:
        g.output("w", w)
    with every_rewrite():
        assert ("fold" in rewritten(ts.compile(g, chip(2), "search"))) == is_folded


@pytest.mark.parametrize(("masked", "is_dropped"), [(-100.0, True), (-math.inf, False)])
def test_attentions_guard_is_dropped_unless_a_row_can_be_shut(masked, is_dropped):
    g = ts.Graph()
    q, keep = g.input("q", (1, 2, 8, 8), "float32"), g.input("keep", (8, 8), "bool")
    g.output("y", ops.attention(q, q, q, mask=ops.where(keep, 0.0, masked)))
    plain, plan = ts.compile(g, chip(4)), ts.compile(g, chip(4), "search")
    assert ("drop" in rewritten(plan)) == is_dropped
    inputs = {"q": normal(1, 2, 8, 8), "keep": np.tri(8, k=-1, dtype=bool)}
    np.testing.assert_allclose(plan.run(inputs)["y"], plain.run(inputs)["y"], 1e-4, 1e-5)


def test_a_guard_against_what_an_input_may_hold_stays():
    g = ts.Graph()
    y = ops.sigmoid(g.input("x", (3,), "float32"))
    g.output("y", ops.maximum(ops.where(ops.isnan(y), 7.0, y), -1))
    plan = ts.compile(g, chip(1), "search")
    assert len(rewritten(plan)["drop"]) == 1
    assert plan.run({"x": np.array([np.nan, np.inf, 0], "f")})["y"].tolist() == [7, 1, 0.5]


def stack_of_layers(rows, width, count):
    g, weights = ts.Graph(), [normal(width, width) / math.sqrt(width) for _ in range(count)]
    x = g.input("x", (rows, width), "float32")
    expected = (inputs := {"x": normal(rows, width)})["x"]
    for layer, w in enumerate(weights):
        x, expected = ops.relu(x @ g.constant(f"w{layer}", w) + 1), np.maximum(expected @ w + 1, 0)
    g.output("y", x)
    return g, inputs, expected


def test_each_step_of_memory_keeps_more_copies_and_a_kept_constant_has_no_other_home():
    g, inputs, expected = stack_of_layers(512, 64, 6)
    roomy = ts.compile(g, chip(), "search")
    lean = ts.compile(g, chip(), ts.Search(keeps_constants=False, fuses=True))
    assert not {f"w{n}" for n in range(6)} & {x.name for x in roomy.profile.memory.live(0)}
    size = (roomy.profile.max_tile_bytes + lean.profile.max_tile_bytes) // 2
    between = ts.compile(g, chip(bytes_per_tile=size), "search")
    assert between.profile.fits
    assert roomy.profile.cycles < between.profile.cycles < lean.profile.cycles
    for result in (roomy.run(inputs), between.run(inputs), run_on_garbage(between, inputs)):
        np.testing.assert_allclose(result["y"], expected, 1e-4, 1e-4)


def test_a_larger_tile_gives_no_much_slower_plan():
    g = stack_of_layers(32, 256, 3)[0]
    profiles = [
        ts.compile(g, chip(bytes_per_tile=n), "search").profile for n in (70_000, 76_000, 82_000)
    ]
    assert all(each.fits for each in profiles)
    assert profiles[2].cycles <= 1.1 * profiles[1].cycles <= 1.1**2 * profiles[0].cycles


def test_under_half_precision_nothing_overflows_unseen_inside_a_fused_vertex():
    g = ts.Graph()
    x = g.input("x", (4, 64), "float32")
    g.output("y", x / (x * x))
    g.output("z", ops.relu(x) * g.input("factor", (4, 64), "float32"))
    plan = ts.compile(g, chip(2), "search", precision="half")
    inputs = {"x": np.full((4, 64), 1000, "f"), "factor": np.ones((4, 64), "f")}
    assert rewritten(plan)
    np.testing.assert_allclose(plan.run(inputs)["y"], 1e-3, 1e-2)
    with pytest.raises(ts.Error, match="overflows"):
        plan.run({**inputs, "factor": inputs["x"]})


@pytest.mark.parametrize(
    ("chips", "options"),
    [(2, {"tensor_parallel": 2}), (2, {"replicas": 2}), (1, {"weight_memory": "streaming"})],
)
def test_rewrites_and_kept_copies_hold_for_shared_and_streamed_weights(chips, options):
    g, x, (up, down) = ts.Graph(), normal(256, 64), (normal(64, 256) / 8, normal(256, 64) / 16)
    hidden = ops.relu(g.input("x", x.shape, "float32") @ g.constant("up", up) * 0.5)
    g.output("y", hidden @ g.constant("down", down) + 1)
    with every_rewrite():
        plan = ts.compile(g, chip(8, chips=chips), "search", **options)
    found = plan.run({"x": np.broadcast_to(x, plan.inputs["x"].shape)})["y"]
    expected = (x @ up * 0.5).clip(0) @ down + 1
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), 1e-4, 1e-4)
    assert "fuse" in rewritten(plan)


def test_programs_that_are_compiled_together_still_share_their_constants_and_states():
    w, graphs = normal(64, 32), {}
    for name, factor in (("a", 2.0), ("b", 3.0)):
        graphs[name] = g = ts.Graph()
        total = g.state("total", np.zeros((256, 32), "f"))
        new = total + ops.relu(g.input("x", (256, 64), "float32") @ g.constant("w", w) * factor)
        g.update(total, new)
        g.output("y", new)
    plans, x = ts.compile_together(graphs, chip(4), "search"), normal(256, 64)
    assert all("fuse" in rewritten(plan) for plan in plans.values())
    plans["a"].run({"x": x})
    np.testing.assert_allclose(plans["b"].run({"x": x})["y"], 5 * (x @ w).clip(0), 1e-4, 1e-3)
