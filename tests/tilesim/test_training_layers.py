"""Training convolutions and batch norms: running statistics, and code that layers share."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import references
from tests.support.running import run_on_garbage
from tests.tilesim.onnx.models import floats, model_of, node
from tilesim import ops

CHIP = ts.Target.named("mk2", tiles=4)
RATE = "learning_rate"


def normed(inputs="x s b m v", twice=False):
    nodes = [node("BatchNormalization", inputs, "y m2 v2", training_mode=1, momentum=0.7)]
    if twice:
        nodes.append(node("BatchNormalization", "y s b m v", "z m3 v3", training_mode=1))
    constants = dict(zip("sbmv", abs(floats(4, 3))))
    model = model_of(nodes, {"x": floats(2, 3, 4)}, constants, "z" if twice else "y")
    return ts.load(model), constants


def tracked(mean, variance, x, momentum):
    return (
        momentum * mean + (1 - momentum) * x.mean((0, 2)),
        momentum * variance + (1 - momentum) * x.var((0, 2), ddof=1),
    )


@pytest.mark.parametrize(("micro_batches", "recompute"), [(None, False), (3, True)])
def test_running_statistics_follow_each_batch(micro_batches, recompute, tmp_path):
    g, constants = normed()
    ts.save(ts.training(g, "mse", "momentum", 0.1, recompute=recompute), tmp_path / "step.onnx")
    step = ts.load(tmp_path / "step.onnx")
    assert {each.name for each in step.states} == {*"sbmv", "s/velocity", "b/velocity", RATE}
    plan = ts.compile(step, CHIP, micro_batches=micro_batches)
    running = constants["m"], constants["v"]
    for xs in 2 * floats(2, micro_batches or 1, 2, 3, 4) + 1:
        plan.run(dict.fromkeys(("x", "target"), xs if micro_batches else xs[0]))
        for x in xs:
            running = tracked(*running, x, 0.7)
    np.testing.assert_allclose([plan.state("m"), plan.state("v")], running, rtol=1e-5)


def test_a_layer_that_is_applied_twice_updates_its_statistics_twice():
    (g, constants), x = normed(twice=True), floats(2, 3, 4)
    plan = ts.compile(ts.training(g, "mse"), CHIP)
    plan.run({"x": x, "target": x})
    values = (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 1e-5)
    y = values * constants["s"][:, None] + constants["b"][:, None]
    running = tracked(*tracked(constants["m"], constants["v"], x, 0.7), y, 0.9)
    np.testing.assert_allclose([plan.state("m"), plan.state("v")], running, rtol=1e-5)


def test_a_statistic_that_is_also_the_bias_does_not_follow_the_batch():
    (g, constants), x = normed("x s b b v"), floats(2, 3, 4)
    plan = ts.compile(ts.training(g, "mse", learning_rate=0), CHIP)
    plan.run({"x": x, "target": x})
    np.testing.assert_array_equal(plan.state("b"), constants["b"])
    assert {each.name for each in ts.training(g, "mse", weights=["s"]).states} == {"s", "v", RATE}


def test_a_refused_label_leaves_the_statistics_as_they_were():
    g, constants = normed()
    plan = ts.compile(ts.training(g, "cross-entropy"), CHIP)
    with pytest.raises(ts.Error, match="'target' holds 4"):
        plan.run({"x": floats(2, 3, 4), "target": np.full((2, 3), 4)})
    np.testing.assert_array_equal(plan.state("m"), constants["m"])


def residual_network(blocks):
    g = ts.Graph()

    def layer(x, name, channels, kernel):
        weight = g.constant(f"{name}/w", floats(channels, x.shape[1], kernel, kernel) / 9)
        scale, bias = (g.constant(f"{name}/{each}", floats(channels)) for each in "sb")
        return ops.batch_norm_training(ops.conv(x, weight, padding=kernel // 2), scale, bias)[0]

    x = layer(g.input("x", (4, 3, 12, 12), "float32"), "stem", 64, 3)
    for block in range(blocks):
        x = ops.relu(x + layer(ops.relu(layer(x, f"{block}a", 32, 3)), f"{block}b", 64, 1))
    g.output("y", x)
    return g


def test_equal_layers_and_recomputed_ones_add_next_to_no_exchange_code():
    """Each further weight adds only the message that brings it the rate."""

    def exchange_code(blocks, recompute):
        step = ts.training(residual_network(blocks), "mse", recompute=recompute)
        plan = ts.compile(step, ts.Target.named("mk2", tiles=64))
        return plan.profile.memory.code["exchange_code"].sum()

    assert exchange_code(6, True) < 1.04 * exchange_code(2, False)


@pytest.mark.parametrize("groups", [1, 2])
def test_weights_arrive_in_the_groups_of_columns_that_they_lie_in(groups):
    rng = np.random.default_rng(0)
    x, weight = (np.float32(rng.integers(-2, 3, s)) for s in [(512, 8 * groups, 1), (48, 8, 1)])
    g = ts.Graph()
    by_columns = ts.layouts.blocked((8, 1, 48), (1, 1, 6)).transpose((2, 0, 1))
    operands = g.input("x", x.shape, "float32"), g.input("w", weight.shape, "float32", by_columns)
    g.output("y", ops.conv(*operands, groups=groups))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=6))
    expected = references.conv(x, weight, (1,), [(0, 0)], (1,), groups)
    np.testing.assert_array_equal(run_on_garbage(plan, {"x": x, "w": weight})["y"], expected)
    # A message for each piece, and not one for each of its eight rows.
    assert plan.profile.memory.code["exchange_code"].max() < 4 * 10
