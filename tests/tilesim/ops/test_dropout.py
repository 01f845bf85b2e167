"""Dropout, against masks drawn with Python's integers."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle, references
from tests.support.running import run_on_garbage
from tests.tilesim.onnx.models import floats, model_of, node, on_runtime, on_tiles
from tests.tilesim.onnx.test_saving import round_trip
from tilesim import ops
from tilesim.base import catalog

CHIP = ts.Target.named("mk2", tiles=8)
X = floats(6, 5, 7)


def test_the_reference_is_splitmix64():
    """The first outputs from state 1234567, as published with the generator."""
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [references.splitmix(1234567, number) for number in range(3)] == expected


@pytest.mark.parametrize("number", range(8))
def test_a_mask_depends_only_on_seed_step_and_element(number):
    rng, tiles = np.random.default_rng(number), [1, 3, 8, 37][number // 2]
    g = ts.Graph()
    x = g.input("x", X.shape, "float32", oracle.random_layout(rng, X.shape, tiles))
    g.output("y", ops.dropout(x, 0.3, seed=5))
    g.output("wide", ops.dropout(ops.broadcast_to(x[0, 0], X.shape), 0.5, seed=6))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=tiles), catalog.RULES[number % 4])
    found = run_on_garbage(plan, {"x": X})
    np.testing.assert_array_equal(found["y"], references.dropout(X, 0.3, 5, 0))
    wide = np.broadcast_to(X[0, 0], X.shape)
    np.testing.assert_array_equal(found["wide"], references.dropout(wide, 0.5, 6, 0))


def test_each_micro_batch_has_a_new_mask_until_a_reset():
    g = ts.Graph()
    g.output("y", ops.dropout(g.input("x", X.shape, "float32"), 0.25, seed=1))
    plan = ts.compile(g, CHIP, precision="half", micro_batches=2)
    found = [plan.run({"x": [X, X]})["y"] for _ in range(2)]
    expected = [references.dropout(X.astype(np.float16), 0.25, 1, step) for step in range(4)]
    np.testing.assert_array_equal(np.concatenate(found), expected)
    plan.reset()
    np.testing.assert_array_equal(plan.run({"x": [X, X]})["y"], expected[:2])


def test_masks_are_fair_and_independent():
    g = ts.Graph()
    x = g.input("x", (40_000,), "float32")
    g.output("y", ops.concat([ops.dropout(x, 0.2)[None], ops.dropout(x, 0.2)[None]]))
    plan = ts.compile(g, CHIP)
    masks = np.concatenate([plan.run({"x": np.ones(x.shape)})["y"] for _ in range(2)])
    np.testing.assert_allclose((masks == 0).mean(1), 0.2, atol=0.01)
    np.testing.assert_allclose(np.corrcoef([*masks, np.roll(masks[0], 1)]), np.eye(5), atol=0.025)


@pytest.mark.parametrize("recompute", [False, True])
def test_training_sees_the_forward_mask(recompute, tmp_path):
    g = ts.Graph()
    y, weights = g.input("x", (64, 4), "float32"), np.float64(floats(5, 4))
    for seed, weight in enumerate(weights):
        y = ops.dropout(y * g.constant(f"w{seed}", np.float32(weight)), 0.1, seed)
    step = ts.training(g, ops.mean(y), "sgd", 0.5, recompute=recompute)
    _, step = round_trip(step, tmp_path / "step.onnx")
    plan, xs = ts.compile(step, CHIP, micro_batches=2), floats(2, 2, 64, 4)
    again = [each.op for each in plan.profile.steps if "again" in each.name]
    assert ("dropout" in again) == recompute
    for run, batches in enumerate(xs):
        ys = batches * weights.prod(0)
        for batch, seed in np.ndindex(2, 5):
            ys[batch] = references.dropout(ys[batch], 0.1, seed, 2 * run + batch)
        np.testing.assert_allclose(plan.run({"x": batches})["loss"], ys.mean((1, 2)), 1e-4)
        weights = weights - 0.5 * ys.mean((0, 1)) / 4 / weights
    np.testing.assert_allclose([plan.state(f"w{i}") for i in range(5)], weights, 1e-4)


def test_a_loop_gives_its_own_steps():
    g = ts.Graph()
    sequences = [g.input("x", X.shape, "float32"), g.constant("steps", np.int32(range(6)))]
    g.output("y", ops.scan(lambda x, step: ops.dropout(x, 0.5, 2, step), [], sequences)[0])
    expected = [references.dropout(x, 0.5, 2, step) for step, x in enumerate(X)]
    np.testing.assert_array_equal(on_tiles(g, {"x": X})[0], expected)


def test_onnx_training_mode(tmp_path):
    dropout = node("Dropout", "x ratio training", "y mask", seed=9)
    model = model_of([dropout], {"x": X}, {"ratio": np.float32(0.75), "training": True}, "y mask")
    graph = ts.load(model)
    y, mask = on_tiles(graph, {"x": X})
    np.testing.assert_array_equal(y, references.dropout(X, 0.75, 9, 0))
    np.testing.assert_array_equal(mask, y != 0, strict=True)
    theirs, _ = on_runtime(round_trip(graph, tmp_path / "saved.onnx")[0], {"x": X})
    assert set(np.unique(theirs / X)) == {0, 4}


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.dropout(x, 1), "rate must be at least 0 and below 1"),
        (lambda x: ops.dropout(x, float("nan")), "rate must be"),
        (lambda x: ops.dropout(x, seed=-1), "the seed"),
        (lambda x: ops.dropout(x > 0), "float16 or float32"),
        (lambda x: ops.dropout(x, step=x), "must be an int32 scalar"),
        (lambda x: ops.scan(ops.dropout, [], [x]), "dropout takes such a count as its `step`"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3,), "float32"))
