"""Several chips: values against NumPy and one chip, and costs against their formulas."""

import itertools
import json
import math

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.support.chips import check_on_chips, scatter_ops
from tests.support.random_graphs import RandomGraph
from tests.support.running import run_on_garbage
from tilesim import ops

FREE_LINKS = {"link_sync_cycles": 0, "exchange_setup_cycles": 0, "link_gb_per_second": 1e6}


def chips(count, tiles=8, **keys):
    return ts.Target.named("mk2", tiles=tiles, chips=count, **keys)


def perceptron(widths, placed=None, batch=8, skip=False, tied=False):
    """`placed` has a chip for each layer."""
    g, rng = ts.Graph(), np.random.default_rng(0)
    first = x = g.input("x", (batch, widths[0]), "float32")
    weights = []
    for layer, shape in enumerate(itertools.pairwise(widths)):
        weights.append(g.constant(f"w{layer}", rng.standard_normal(shape, np.float32) / 4))
        is_last = layer == len(widths) - 2
        with g.options(chip=None if placed is None else placed[layer]):
            x = g.rename(
                x @ (ops.transpose(weights[0]) if tied and is_last else weights[-1]), f"h{layer}"
            )
            x = ops.tanh(x + first if skip and is_last else x)
    g.output("y", x)
    return g


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_give_numpys_values_wherever_their_ops_are(seed):
    case = RandomGraph(seed, dtypes=["float32"])
    count, micro_batches = seed % 4 + 1, [None, 1, 2, 7, None][seed % 5]
    check_on_chips(case, count, micro_batches, **FREE_LINKS)
    scatter_ops(case.graph, count, case.rng, in_order=micro_batches is not None)
    strategy = "search" if seed % 7 == 0 else "unwind"
    check_on_chips(case, count, micro_batches, strategy, inplace=seed % 3 > 0)


def test_a_link_is_priced_by_its_rate_and_by_the_links_crossed():
    def profile(last_chip):
        return ts.compile(perceptron([64] * 3, [0, last_chip], 64), chips(4, 64)).profile

    alone, near, far = map(profile, (0, 1, 3))
    size = 64 * 64 * 4
    assert (alone.link_bytes, near.link_bytes, far.link_bytes) == (0, size, 3 * size)
    assert near.link_cycles == math.ceil(size * 1.33 / 26.5)
    assert far.link_cycles == math.ceil(3 * size * 1.33 / 26.5)
    assert near.exchange_cycles >= alone.exchange_cycles + near.link_cycles
    assert near.sync_cycles == alone.sync_cycles + 600
    assert len(far.tile_bytes) == 4 * 64
    assert far.unused_chips_note() == "Chips 1, 2 are unused."


def test_a_constant_that_two_chips_need_is_on_both():
    plan = ts.compile(perceptron([64, 32, 64], [0, 1], tied=True), chips(2))
    held = plan.profile.memory.by_kind["always_live"].reshape(2, -1).sum(axis=1)
    assert held.tolist() == [64 * 32 * 4] * 2
    assert plan.profile.link_bytes == 8 * 32 * 4


@pytest.mark.parametrize("count", [1, 2, 3, 2048])
def test_a_pipeline_fills_runs_and_drains(count):
    g = perceptron([16, 64, 256, 16], [0, 1, 2])
    profile = ts.compile(g, chips(3), micro_batches=count).profile
    work = [chip.busy_cycles // count for chip in profile.chips]
    links = [step.busy_cycles // count for step in profile.steps if step.kind == "link"] + [0]
    expected = 0
    for beat in range(count + 2):
        stages = [stage for stage in range(3) if 0 <= beat - stage < count]
        expected += max(work[stage] for stage in stages) + max(links[stage] for stage in stages)
    assert profile.cycles == expected == sum(each.cycles for each in profile.pipeline)
    assert profile.cycles == profile.compute_cycles + profile.exchange_cycles + profile.sync_cycles
    assert profile.link_bytes == count * 8 * (64 + 256) * 4
    few = ts.compile(g, chips(3), micro_batches=8).profile
    assert (len(few.steps), few.tile_bytes) == (len(profile.steps), profile.tile_bytes)


@pytest.mark.parametrize(
    ("placed", "count", "optimizer", "recompute", "strategy"),
    [
        ([0, 1, 2, 3], 9, "sgd", False, "unwind"),
        ([0, 0, 1, 1], 2, "adam", True, "unwind"),
        ([0, 1, 3, 3], 1, "momentum", True, "search"),
        ([1, 0, 2, 0], None, "adam", False, "popart"),
        (None, 6, "momentum", True, "linear"),
    ],
)
def test_training_gives_the_weights_of_plain_accumulation(
    placed, count, optimizer, recompute, strategy
):
    def step(placed):
        g = perceptron([16, 24, 32, 24, 16], placed, skip=True, tied=True)
        return ts.training(g, "mse", optimizer, recompute=recompute)

    plain = ts.compile(step(None), chips(1), micro_batches=count)
    plan = ts.compile(step(placed), chips(4, **FREE_LINKS), strategy, micro_batches=count)
    assert plan.profile.link_bytes
    rng = np.random.default_rng(1)
    for run in range(3):
        inputs = {name: rng.standard_normal(x.shape, np.float32) for name, x in plan.inputs.items()}
        loss = plain.run(inputs)["loss"]
        np.testing.assert_allclose(plan.run(inputs)["loss"], loss, rtol=1e-4)
        if run == 0:
            np.testing.assert_allclose(
                run_on_garbage(plan, inputs)["loss"].ravel(), loss.ravel(), 1e-4
            )
    for name in ("w0", "w1", "w2"):
        np.testing.assert_allclose(plan.state(name), plain.state(name), rtol=1e-4, atol=1e-5)


def test_the_chips_update_their_weights_at_once():
    step = ts.training(perceptron([64] * 4, [0, 1, 2]), "mse", "adam")
    profile = ts.compile(step, chips(3), micro_batches=4).profile
    updates = [each for each in profile.steps if each.op == "adam"]
    alone = [sum(each.busy_cycles for each in updates if each.chip == chip) for chip in range(3)]
    assert min(alone) <= sum(each.cycles for each in updates) <= max(alone)


def test_an_optimiser_works_on_its_weights_chip_in_any_placement():
    step = ts.training(perceptron([64] * 4, [0, 1, 0]), "mse", "adam")
    activations, adams_powers = 4 * 8 * 64 * 4, 2 * 4
    assert ts.compile(step, chips(2)).profile.link_bytes == activations + adams_powers


def test_ring_buffers_are_as_deep_as_the_micro_batches_under_way():
    def rings(recompute):
        g = perceptron([64] * 10, [0, 0, 0, 1, 1, 1, 2, 2, 2])
        plan = ts.compile(ts.training(g, "mse", recompute=recompute), chips(3), micro_batches=16)
        found = [[], [], []]
        for variable, _, _ in plan.profile.memory.lifetimes():
            if "ring buffer" in variable.name and "copy" not in variable.name:
                found[variable.chip].append(variable.bytes.sum() // (8 * 64 * 4))
        return found

    assert rings(False) == [[5] * 4, [3] * 4, []]
    assert rings(True) == [[5], [3], []]


def test_a_state_in_a_pipeline_is_updated_for_each_micro_batch():
    def running_total(chip_of_update):
        g = ts.Graph()
        total, x = g.state("total", np.zeros(8, np.float32)), g.input("x", (8,), "float32")
        with g.options(chip=0):
            y = x * total
        with g.options(chip=chip_of_update):
            g.update(total, total + x)
        with g.options(chip=1):
            g.output("y", y + total)
        return g

    plan = ts.compile(running_total(0), chips(2), micro_batches=5)
    xs = np.arange(40, dtype=np.float32).reshape(5, 8)
    np.testing.assert_array_equal(plan.run({"x": xs})["y"], (xs.cumsum(0) - xs) * (xs + 1))
    np.testing.assert_array_equal(plan.state("total"), xs.sum(0))
    with pytest.raises(ts.Error, match="runs backward: the update of state 'total'"):
        ts.compile(running_total(1), chips(2), micro_batches=5)


def test_a_loop_trains_in_a_pipeline():
    def step(placed):
        g, rng = ts.Graph(), np.random.default_rng(0)
        x = g.input("x", (5, 4, 8), "float32")
        for layer in range(2):
            weight = g.constant(f"w{layer}", rng.standard_normal((8, 8), np.float32) / 3)
            with g.options(chip=layer if placed else None):
                _, x = ops.scan(lambda h, e, w: [ops.tanh(h @ w + e)] * 2, [x[0]], [x], [weight])
        g.output("y", x)
        return ts.compile(ts.training(g, "mse"), chips(1 + placed), micro_batches=4)

    plans, rng = [step(False), step(True)], np.random.default_rng(1)
    inputs = {name: rng.standard_normal((4, 5, 4, 8), np.float32) for name in ("x", "target")}
    for plan in plans:
        plan.run(inputs)
    np.testing.assert_allclose(plans[1].state("w0"), plans[0].state("w0"), rtol=1e-5)


@pytest.mark.parametrize("count", [None, 3])
def test_a_loop_over_constants_goes_where_it_is_needed(count):
    g = ts.Graph()
    zeros, rows = g.constant("zeros", np.zeros(4, np.float32)), np.eye(4, dtype=np.float32)[:3]
    (total,) = ops.scan(lambda total, row: total + row[::-1], [zeros], [g.constant("rows", rows)])
    with g.options(chip=0):
        x = -g.input("x", (4,), "float32")
    with g.options(chip=1):
        g.output("y", x + total)
    plan = ts.compile(g, chips(2), micro_batches=count)
    assert plan.chip(total) == 1
    result = plan.run({"x": np.ones(plan.inputs["x"].shape)})["y"]
    assert result.reshape(-1, 4).tolist() == [[-1, 0, 0, 0]] * (count or 1)


@pytest.mark.parametrize(("seed", "train"), [(0, False), (1, False), (2, True)])
def test_the_chosen_split_is_within_five_percent_of_the_best(seed, train):
    widths = np.random.default_rng(seed).choice([16, 64, 256], 6).tolist()

    def cycles(placed):
        g = perceptron(widths, placed, batch=32)
        g = ts.training(g, "mse") if train else g
        return ts.compile(g, chips(3), micro_batches=16).profile.cycles

    splits = [each for each in itertools.combinations_with_replacement(range(3), 5) if each[0] == 0]
    assert cycles(None) <= 1.05 * min(map(cycles, splits))


def test_the_split_makes_every_chip_fit_and_explains_itself():
    g = perceptron([128] * 7)
    assert not ts.compile(g, chips(1, bytes_per_tile=40_000)).profile.fits
    plan = ts.compile(g, chips(3, bytes_per_tile=40_000), micro_batches=8)
    assert plan.profile.fits
    assert [plan.chip(f"h{layer}") for layer in range(6)] == [0, 0, 1, 1, 2, 2]
    assert "The cut between chips 0 and 1 is before" in plan.explain()
    assert "4,096 B cross" in plan.explain()


@pytest.mark.parametrize("seed", range(6))
def test_another_chip_never_slows_a_run_and_no_split_is_refused(seed):
    graph, count = RandomGraph(seed, dtypes=["float32"]).graph, [None, 4, 16][seed % 3]
    if seed % 2:
        graph = ts.training(perceptron([16, 64, 32, 64, 16], skip=True, tied=True), "mse", "adam")
    plans = (ts.compile(graph, chips(each), micro_batches=count) for each in range(1, 5))
    cycles = [plan.profile.cycles for plan in plans]
    assert cycles == sorted(cycles, reverse=True)


def test_an_output_that_is_joined_from_parts_counts_when_the_split_is_chosen():
    g = ts.Graph()
    x = g.input("x", (64, 8), "float32")
    g.output(
        "y", ops.concat([x @ g.constant(f"w{n}", np.ones((8, 256), "f")) for n in range(3)], 1)
    )
    slow = {"link_gb_per_second": 0.5}
    one, three = (ts.compile(g, chips(count, **slow), micro_batches=8) for count in (1, 3))
    assert three.profile.cycles == one.profile.cycles


@pytest.mark.parametrize("is_first", [True, False])
def test_a_second_loss_may_lie_on_an_earlier_chip(is_first):
    def trained(last_chip):
        g, eye = ts.Graph(), np.eye(8, dtype=np.float32)
        with g.options(chip=0):
            h = ops.tanh(g.input("x", (4, 8), "float32") @ g.constant("w0", eye))
            extra = ops.mean(ops.abs(h)) if is_first else None
        with g.options(chip=last_chip):
            main = ops.mean(ops.square(h @ g.constant("w1", eye)))
        with g.options(chip=0):
            extra = extra if is_first else ops.mean(ops.abs(h))
        plan = ts.compile(ts.training(g, main + extra, "sgd", 1), chips(2), micro_batches=4)
        plan.run({"x": np.random.default_rng(0).standard_normal((4, 4, 8))})
        return plan.state("w0")

    np.testing.assert_allclose(trained(1), trained(0), atol=1e-6)


def test_each_tensor_of_a_transfer_pays_for_its_own_bytes():
    g = ts.Graph()
    with g.options(chip=0):
        mask = g.rename(-g.input("m", (8,), "float32"), "mask")
        wide = g.rename(-g.input("x", (4096, 8), "float32"), "wide")
    with g.options(chip=1):
        g.output("y", mask + wide)
    steps = ts.compile(g, chips(2), micro_batches=2).profile.busy_steps
    links = {step.name: step for step in steps if step.kind == "link"}
    assert links["mask"].cycles < 100 < 2 * 600 == links["wide"].sync_cycles
    assert (links["mask"].link_bytes, links["wide"].link_bytes) == (2 * 32, 2 * 4096 * 32)


def test_saved_choices_hold_the_split(tmp_path):
    g = perceptron([16, 256, 16, 256, 64, 16], batch=32)
    plan = ts.compile(g, chips(3), "linear", micro_batches=8)
    plan.save(path := tmp_path / "choices.json")
    assert ts.compile(g, chips(3), path, micro_batches=8).profile == plan.profile
    choices = json.loads(path.read_text())
    assert sorted(choices["split"].values()) == [1, 2]
    path.write_text(json.dumps({**choices, "split": {"h1": 7}}))
    with pytest.raises(ts.Error, match="a chip must be"):
        ts.compile(g, chips(3), path, micro_batches=8)


def test_chips_that_would_not_pay_are_left_unused():
    g = ts.Graph()
    g.output("y", ops.relu(-g.input("x", (8,), "float32")))
    plan = ts.compile(g, chips(2), micro_batches=4)
    assert plan.profile.cycles == ts.compile(g, chips(1), micro_batches=4).profile.cycles
    assert "Chip 1 is unused." in plan.explain()


def test_an_op_that_no_chip_holds_is_named():
    plan = ts.compile(perceptron([16, 512, 512, 16]), chips(3, bytes_per_tile=32_000))
    with pytest.raises(ts.OutOfMemoryError, match="matmul 'h1' is too large for any one chip"):
        plan.run({"x": np.zeros((8, 16))})
    with pytest.raises(ts.OutOfMemoryError, match="matmul 'h1' is too large for any one chip"):
        ts.fit(perceptron([16, 512, 512, 16]), plan.target, precision="half", partials="half")


def test_bad_placements_are_refused_by_name():
    with pytest.raises(ts.Error, match="matmul 'h1' is placed on chip 2, but the target has 2"):
        ts.compile(perceptron([8] * 3, [0, 2]), chips(2))
    with pytest.raises(ts.Error, match=r"runs backward: matmul 'h1' on chip 0 .* from chip 1"):
        ts.compile(perceptron([8] * 3, [1, 0]), chips(2), micro_batches=4)
    g = perceptron([16] * 3)
    g.pin("w0", ts.layouts.blocked((16, 16), (16, 1)))
    with pytest.raises(ts.Error, match=r"layout of 'w0'.* cannot span chips"):
        ts.compile(g, chips(2))
    with pytest.raises(ts.Error, match="'chips'"):
        chips(65)


def test_placements_survive_saving(tmp_path):
    step = ts.training(perceptron([16] * 4, [0, 1, 1]), "mse", "adam", recompute=True)
    ts.save(step, tmp_path / "step.onnx")
    plan = ts.compile(step, chips(2), "search-layouts", micro_batches=4)
    plan.save(tmp_path / "choices.json")
    loaded = ts.load(tmp_path / "step.onnx")
    again = ts.compile(step, chips(2), tmp_path / "choices.json", micro_batches=4)
    assert again.profile == plan.profile
    first, second = (ts.compile(each, chips(2), micro_batches=4) for each in (step, loaded))
    assert first.profile == second.profile


def test_poparts_ipu_number_places_an_op(tmp_path):
    nodes = [
        onnx.helper.make_node("Neg", ["x"], ["a"], __ipu_number=0),
        onnx.helper.make_node("Relu", ["a"], ["y"], __ipu_number=1),
    ]
    x, y = (onnx.helper.make_tensor_value_info(name, 1, [4]) for name in "xy")
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [x], [y])), tmp_path / "m.onnx"
    )
    plan = ts.compile(ts.load(tmp_path / "m.onnx"), chips(2))
    assert (plan.chip("a"), plan.chip("y"), plan.profile.link_bytes) == (0, 1, 16)
    assert plan.run({"x": [1, -2, 3, -4]})["y"].tolist() == [0, 2, 0, 4]
    nodes[1] = onnx.helper.make_node("Relu", ["a"], ["y"], __ipu_number=1.5)
    with pytest.raises(ts.Error, match="__ipu_number"):
        ts.load(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [x], [y])))
