"""Carried inputs, states of each micro-batch, programs that share chips, and decoders."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import run_on_garbage
from tests.support.samples import whole_numbers
from tilesim import ops
from tilesim.base.constants import Deferred, resolved
from tilesim.base.dtypes import FLOAT
from tilesim.graph.tensor import Spec
from tilesim.lab.generation import decoder_figures, greedy_tokens
from tilesim.ops.parameters import StandsFor
from tilesim.workloads.llama import llama

rng = np.random.default_rng(0)
SMALL = {"context": 8, "layers": 2, "hidden": 24, "heads": 6, "kv_heads": 3, "inner": 20}
SMALL |= {"vocabulary": 50, "prompt": 3, "tied": 0}


def whole(*shape):
    return whole_numbers(*shape, rng=rng)


def chips(count=1, tiles=8, **keys):
    return ts.Target.named("mk2", tiles=tiles, chips=count, **keys)


def product(weight, rows, name="w"):
    g = ts.Graph()
    g.output("y", g.input("x", (rows, len(weight)), "float32") @ g.constant(name, weight) * rows)
    return g


def test_a_growing_cache_is_carried_at_a_fixed_length(tmp_path):
    g = ts.Graph()
    present = ops.concat([g.input("past", (2, 3), "float32"), g.input("x", (2, 1), "float32")], 1)
    g.output("present", present)
    g.output("sum", present.sum(1))
    g.carry("past", "present")
    ts.save(g, tmp_path / "g.onnx")
    plan, xs = ts.compile(ts.load(tmp_path / "g.onnx"), chips(), micro_batches=2), whole(5, 2, 2, 1)
    assert (list(plan.inputs), list(plan.outputs), plan.states) == (["x"], ["sum"], ["past"])
    for step, x in enumerate(xs):
        wanted = xs[max(step - 3, 0) : step + 1].sum((0, 3))
        np.testing.assert_array_equal(plan.run({"x": x})["sum"], wanted)
    np.testing.assert_array_equal(plan.state("past"), np.concatenate(xs[-3:], -1))


def test_what_cannot_be_carried_is_refused_and_nothing_changes():
    g = ts.Graph()
    g.output("y", g.input("x", (4,), "float32")[1:])
    with pytest.raises(ts.Error, match="may only be longer"):
        g.carry("x", "y")
    with pytest.raises(ts.Error, match="unknown output 'z'"):
        g.carry("x", "z")
    assert (list(g.inputs), list(g.outputs), g.states) == (["x"], ["y"], {})


def test_each_micro_batch_has_its_own_state_in_a_pipeline():
    g, first = ts.Graph(), whole(4, 32)
    x = g.input("x", (4, 32), "float32")
    for chip in range(2):
        with g.options(chip=chip):
            total = g.state(f"total{chip}", first, per_micro_batch=True)
            g.update(total, x := total + x)
    g.output("y", x)
    plan, xs = ts.compile(g, chips(2), micro_batches=5), whole(5, 4, 32)
    np.testing.assert_array_equal(run_on_garbage(plan, {"x": xs})["y"], 2 * first + xs)
    plan.run({"x": xs})
    np.testing.assert_array_equal(plan.run({"x": xs})["y"], 3 * first + 3 * xs)
    np.testing.assert_array_equal(plan.state("total0"), first + 2 * xs)
    assert plan.resident_bytes[1] >= 2 * 5 * first.nbytes


@pytest.mark.parametrize("strategy", ["unwind", "linear", ts.Search("cycles", 10)])
def test_programs_share_weights_and_addresses_and_keep_all_their_code(strategy):
    weight = whole(64, 48)
    graphs = {"few": product(weight, 1), "many": product(weight.copy(), 40)}
    plans = ts.compile_together(graphs, chips(), strategy)
    assert plans["few"].layout("w") == plans["many"].layout("w")
    for name, plan in plans.items():
        x = whole(*plan.inputs["x"].shape)
        for result in (plan.run({"x": x}), run_on_garbage(plan, {"x": x})):
            np.testing.assert_array_equal(result["y"], x @ weight * len(x))
        alone = ts.compile(graphs[name], chips(), strategy).profile.memory.by_kind
        kinds = plan.profile.memory.by_kind
        assert kinds["code_and_stack"].sum() > alone["code_and_stack"].sum()
    assert plans["few"].profile.tile_bytes == plans["many"].profile.tile_bytes
    if strategy == "unwind":
        assert kinds["always_live"].sum() < 1.1 * weight.nbytes


def test_the_program_that_runs_more_often_gets_its_layout():
    weight = whole(1024, 32)
    graphs = {"few": product(weight, 1), "many": product(weight, 2048)}
    wishes = {name: ts.compile(graph, chips(1, 64)).layout("w") for name, graph in graphs.items()}
    assert wishes["few"] != wishes["many"]
    for name in graphs:
        plan = ts.compile_together(graphs, chips(1, 64), runs={name: 10**6})["few"]
        assert plan.layout("w") == wishes[name] and repr(name) in plan.explain("w")


def test_programs_that_each_fit_may_not_fit_together():
    graphs = {name: product(whole(128, 128), 1, name) for name in "ab"}
    target = chips(bytes_per_tile=17_000)
    assert all(ts.compile(graph, target).profile.fits for graph in graphs.values())
    assert not any(plan.profile.fits for plan in ts.compile_together(graphs, target).values())


@pytest.mark.parametrize("options", [{}, {"weight_memory": "streaming", "tensor_parallel": 2}])
def test_a_model_sees_the_weights_that_its_training_has_changed(options):
    model, x, target = product(whole(6, 4), 1), whole(1, 6), whole(1, 4)
    graphs = {"use": model, "train": ts.training(model, "mse", "sgd", 0.25)}
    plans = ts.compile_together(graphs, chips(options.get("tensor_parallel", 1)), **options)
    before = plans["use"].run({"x": x})["y"]
    plans["train"].run({"x": x, "target": target})
    wanted = before - x @ x.T @ (before - target) / 8
    np.testing.assert_allclose(plans["use"].run({"x": x})["y"], wanted, atol=1e-5)


def test_shared_tensors_that_differ_are_refused_by_name():
    first = whole(4, 4)
    for other, cause in ((whole(4, 5), "of shape"), (first + 1, "values differ")):
        with pytest.raises(ts.Error, match=f"'a' and 'b' share 'w'.*{cause}"):
            ts.compile_together({"a": product(first, 1), "b": product(other, 1)}, chips())
    late = ts.Graph()
    late.output("y", late.hold("w", Spec((4, 4), FLOAT), Deferred(lambda: first + 1)) * 2)
    plan = ts.compile_together({"a": product(first, 1), "b": late}, chips())["b"]
    with pytest.raises(ts.Error, match="share 'w', but its values differ"):
        plan.run({})


def next_token(graph, tokens):
    """Llama in NumPy, with no cache."""
    w = {x.name: resolved(values) for x, values in graph.constants.held.items()}
    count, size = len(tokens), SMALL["hidden"] // SMALL["heads"]
    angles = np.arange(count)[:, None, None] * 10_000.0 ** (-np.arange(0, size, 2) / size)

    def norm(x, name):
        return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * w[f"{name}/scale"]

    def turned(x):
        a, b = np.split(x, 2, -1)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = np.float64(w["embeddings/words"][tokens])
    for layer in (f"layer{number}" for number in range(SMALL["layers"])):
        y = norm(x, f"{layer}/norm1")
        q, k, v = (
            (y @ w[f"{layer}/attention/{name}/weight"]).reshape(count, -1, size)
            for name in ("query", "key", "value")
        )
        scores = np.exp(np.einsum("qhd,khd->hqk", turned(q), turned(k).repeat(2, 1)) / size**0.5)
        scores = np.tril(scores) / np.tril(scores).sum(-1, keepdims=True)
        mixed = np.einsum("hqk,khd->qhd", scores, v.repeat(2, 1)).reshape(count, -1)
        x = x + mixed @ w[f"{layer}/attention/output/weight"]
        gate, up = (norm(x, f"{layer}/norm2") @ w[f"{layer}/{n}/weight"] for n in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}/down/weight"]
    return int(np.argmax(norm(x[-1], "norm") @ w["head/weight"]))


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (1, {}),
        (4, {"tensor_parallel": 2, "micro_batches": 3}),
        (2, {"replicas": 2, "weight_memory": "streaming"}),
    ],
)
def test_llama_with_its_cache_gives_the_tokens_of_one_without(count, options):
    graph, tokens = llama(**SMALL), [7, 3, 41]
    plan = ts.compile(graph, chips(count), **options)
    assert not plan.profile.unused_chips
    for token in greedy_tokens(plan.together, list(tokens), 5):
        assert token == next_token(graph, tokens)
        tokens.append(token)
    assert len(set(tokens[3:])) > 1
    assert (list(plan.inputs), list(plan.outputs)) == (["tokens", "position"], ["token"])


def test_a_pipeline_of_decoders_holds_a_cache_for_each_sequence():
    def caches(count):
        plan = ts.compile(llama(**SMALL), chips(2), micro_batches=count)
        return decoder_figures(plan.together)["cache_bytes"]

    assert caches(9) - caches(4) == 5 * 2 * 2 * 3 * 8 * 4 * 4


def test_a_large_tied_head_is_rearranged_a_part_at_a_time():
    table, index = whole(1000, 64), np.array([5, 999])
    g = ts.Graph()
    words = g.constant("words", table)
    g.output("y", ops.gather(words, g.input("index", (2,), "int32")) @ ops.transpose(words))
    target = chips(bytes_per_tile=60_000)
    assert not ts.compile(g, target).profile.fits
    g.cuts_tied_heads = True
    found = ts.compile(g, target).run({"index": index})["y"]
    np.testing.assert_array_equal(found, table[index] @ table.T)


def test_programs_share_a_weights_master():
    model, weight, x = product(whole(6, 4), 1), whole(6, 4) + 2**-14, np.eye(1, 6, dtype="float32")
    graphs = {"use": model, **{name: ts.training(model, "mse", "sgd", 1) for name in "ab"}}
    plans = ts.compile_together(graphs, chips(), precision="half")
    plans["use"].set_state("w", weight)
    for name in "ab":
        plans[name].run({"x": x, "target": np.full((1, 4), 8, np.float32)})
        weight[0] += (8 - weight[0]) / 2
    for plan in plans.values():
        np.testing.assert_allclose(plan.state("w")[0], weight[0], atol=0.01)
        np.testing.assert_array_equal(plan.state("w")[1:], weight[1:])
    graphs["b"] = ts.training(model, "mse", "sgd", 1, master_weights=False)
    with pytest.raises(ts.Error, match="'b' changes 'w' in half"):
        ts.compile_together(graphs, chips(), precision="half")


def test_a_cache_that_one_program_only_reads_is_not_streamed():
    writer, first, x = ts.Graph(), whole(6, 4), whole(1, 6)
    cache = writer.state("w", first)
    writer.update(cache, cache + 1)
    graphs = {"write": writer, "read": product(first, 1)}
    plans = ts.compile_together(graphs, chips(), weight_memory="streaming")
    plans["write"].run({})
    np.testing.assert_array_equal(plans["read"].run({"x": x})["y"], x @ (first + 1))


def test_a_weight_that_the_first_program_does_not_use_is_still_split():
    weight, first = whole(8, 8), product(whole(8, 8), 1, "v")
    first.constant("w", weight)
    plans = ts.compile_together({"a": first, "b": product(weight, 1)}, chips(2), tensor_parallel=2)
    assert plans["b"].layout("w").shape == (8, 4)


def test_a_model_sees_a_trained_weight_that_its_file_held_transposed():
    model, x, target = ts.Graph(), whole(1, 6) + 3, whole(1, 4) + 0.5
    weight = StandsFor("fc.weight", "transposed")(model.constant("stored", whole(6, 4)))
    model.output("y", model.input("x", (1, 6), "float32") @ weight)
    plans = ts.compile_together({"use": model, "train": ts.training(model, "mse")}, chips())
    before = plans["use"].run({"x": x})["y"]
    plans["train"].run({"x": x, "target": target})
    wanted = before - x @ x.T @ (before - target) / 200
    np.testing.assert_allclose(plans["use"].run({"x": x})["y"], wanted, atol=1e-4)
