"""Replicas, ops that chips share, and weights in Streaming Memory."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.random_networks import RandomNetwork
from tests.support.random_programs import RandomProgram
from tests.support.running import run_on_garbage
from tests.support.samples import whole_numbers
from tilesim import ops
from tilesim.compiler.fitter import Fitter
from tilesim.compiler.spreads import FEWEST, MOST, SHORTEST, batches_a_second, best_spreads
from tilesim.ops.random_numbers import draw
from tilesim.reports import chrome_trace, profile_html
from tilesim.workloads import WORKLOADS

rng = np.random.default_rng(0)


def whole(*shape):
    return whole_numbers(*shape, rng=rng)


def chips(count, tiles=8, **keys):
    return ts.Target.named("mk2", tiles=tiles, chips=count, **keys)


def perceptron(*weights, batch=4):
    g = ts.Graph()
    x = g.input("x", (batch, len(weights[0])), "float32")
    for number, weight in enumerate(weights):
        x = (ops.relu(x) if number else x) @ g.constant(f"w{number}", weight)
    g.output("y", x)
    return g


def blank(*shape):
    return np.broadcast_to(np.float32(0), shape)


def collectives(plan):
    return list(
        {step.label: step.op for step in plan.profile.steps if step.kind == "collective"}.values()
    )


@pytest.mark.parametrize("seed", [1, 3, 11, 15, 18, 46])
def test_a_random_network_gives_one_chips_values(seed):
    RandomNetwork(seed).check()


@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_perceptron_is_split_by_columns_and_then_by_rows(count):
    first, second, x = whole(6, 13), whole(13, 6), whole(4, 6)
    plan = ts.compile(perceptron(first, second), chips(count), tensor_parallel=count)
    assert collectives(plan) == ["all_reduce"]
    for result in (plan.run({"x": x}), run_on_garbage(plan, {"x": x})):
        np.testing.assert_array_equal(result["y"], np.maximum(x @ first, 0) @ second)
    assert "split along axis 1 of (6, 13)" in plan.explain("w0")
    assert "all_reduce is there because output 'y' needs it whole" in plan.explain()


@pytest.mark.parametrize("train", [False, True])
def test_a_transformer_has_two_all_reduces_a_layer_each_way(train):
    def count(layers):
        g = WORKLOADS["bert"](sequence=16, layers=layers, hidden=192)
        g = ts.training(g, "mse") if train else g
        return collectives(ts.compile(g, chips(2, 32), tensor_parallel=2))

    few, more = count(1), count(2)
    assert (
        len(more) - len(few) == more.count("all_reduce") - few.count("all_reduce") == 2 + 2 * train
    )


def test_replicas_average_their_gradients():
    weight, x, target = whole(6, 3), whole(3, 4, 6), whole(3, 4, 3)
    plan = ts.compile(ts.training(perceptron(weight), "mse", "sgd", 0.5), chips(3), replicas=3)
    errors = x @ weight - target
    loss = plan.run({"x": x, "target": target})["loss"]
    np.testing.assert_allclose(loss, np.mean(errors**2, (1, 2)), 1e-5)
    gradient = np.mean(x.transpose(0, 2, 1) @ errors, 0) * 2 / 12
    np.testing.assert_allclose(plan.state("w0"), weight - 0.5 * gradient, atol=1e-5)
    np.testing.assert_array_equal(plan.state("w0", replica=2), plan.state("w0"))


def test_small_gradients_go_round_together():
    step = ts.training(perceptron(*[whole(8, 8)] * 5), "mse")
    assert collectives(ts.compile(step, chips(4), replicas=4)) == ["all_reduce"]


def test_a_ring_sends_what_the_algorithm_must_and_costs_what_was_published():
    """A small all-reduce on 16 chips took 75,000 to 105,000 cycles, and 6 MB took 498,363."""

    def all_reduce(rows):
        step = ts.training(perceptron(blank(rows, 1024)), "mse", master_weights=False)
        plan = ts.compile(step, ts.Target.named("mk1", chips=16), replicas=16, precision="half")
        return plan.profile.link_bytes, {x.name: x.cycles for x in plan.profile.by_type}[
            "all_reduce"
        ]

    assert 75_000 < all_reduce(2)[1] < 105_000
    size, cycles = all_reduce(2930)
    assert size == pytest.approx(2 * 15 / 16 * 6e6, rel=0.03)
    assert cycles == pytest.approx(498_363, rel=0.15)


def test_each_replica_has_its_own_masks():
    def masks(shape, **options):
        g = ts.Graph()
        g.output("y", ops.dropout(g.input("x", shape, "float32"), 0.5, seed=1))
        plan = ts.compile(g, chips(options.get("replicas", 1)), **options)
        return plan.run({"x": np.ones((3, 64), np.float32)})["y"]

    np.testing.assert_array_equal(masks((64,), replicas=3), masks((3, 64)))


def test_each_replica_draws_its_own_numbers():
    g = ts.Graph()
    g.output("y", draw(g, (50,), normal=False))
    assert len(np.unique(ts.compile(g, chips(3), replicas=3).run({})["y"])) == 150


def test_a_bad_index_into_a_split_table_is_refused():
    g = ts.Graph()
    table = g.constant("table", whole(101, 1))
    g.output("y", ops.gather(table, g.input("index", (2,), "int32")))
    plan = ts.compile(g, chips(2), tensor_parallel=2)
    assert "split along axis 0" in plan.explain("table")
    with pytest.raises(ts.Error, match=r"101 at \[1\].*\[-101, 101\)"):
        plan.run({"index": [0, 101]})


def test_chips_must_be_a_multiple_of_the_members():
    with pytest.raises(ts.Error, match=r"7 chips.*multiple of 6; give it 6 or 12"):
        ts.compile(perceptron(whole(4, 4)), chips(7), replicas=2, tensor_parallel=3)


def test_a_graph_with_nothing_to_split_says_so():
    g = ts.Graph()
    g.output("y", ops.relu(g.input("x", (4,), "float32")))
    plan = ts.compile(g, chips(2), tensor_parallel=2)
    assert plan.notes[0].startswith("Nothing can be split") and plan.notes[0] in plan.explain()


def test_members_that_the_host_cannot_hold_are_refused_first(monkeypatch):
    graph = perceptron(blank(4096, 4096))
    one, many = (ts.compile(graph, chips(n, 1472), replicas=n) for n in (1, 64))
    assert many.host_bytes > 20 * one.host_bytes
    free = type("Memory", (), {"available": 2 * one.host_bytes})
    monkeypatch.setattr("psutil.virtual_memory", lambda: free)
    with pytest.raises(ts.OutOfMemoryError, match="host memory"):
        many.run({"x": blank(64, 4, 4096)})


def test_streamed_weights_take_the_measured_time_and_no_tile_memory():
    graph = perceptron(*[blank(4096, 4096)] * 20, batch=1)
    profile = ts.compile(graph, "bow", weight_memory="streaming").profile
    assert profile.fits and not ts.compile(graph, "bow").profile.fits
    assert profile.streaming_bytes == profile.streaming_memory_bytes == 20 * 2**26
    assert profile.streaming_bytes / profile.seconds == pytest.approx(7.1e9, rel=0.05)


@pytest.mark.parametrize("micro_batches", [None, 4])
def test_io_tiles_hide_fetches_behind_compute(micro_batches):
    graph = perceptron(*[blank(512, 512)] * 6, batch=256)
    options = {"weight_memory": "streaming", "micro_batches": micro_batches}
    plain = ts.compile(graph, chips(1, 32), **options).profile
    hidden = ts.compile(graph, chips(1, 64), io_tiles=32, **options).profile
    assert hidden.streaming_cycles < plain.streaming_cycles / 2
    assert hidden.cycles < plain.cycles - plain.streaming_cycles / 2


def test_a_weight_larger_than_the_chip_is_fetched_in_parts():
    table, index = whole(1001, 128), np.array([5, -1, 1000])
    g = ts.Graph()
    words = g.constant("words", table)
    g.output("y", ops.gather(words, g.input("index", (3,), "int32")) @ ops.transpose(words))
    plan = ts.compile(g, chips(1, bytes_per_tile=60_000), weight_memory="streaming")
    assert plan.profile.fits
    np.testing.assert_array_equal(plan.run({"index": index})["y"], table[index] @ table.T)


def test_streamed_states_can_be_set_and_survive_a_refused_run():
    step = ts.training(perceptron(whole(6, 4)), "cross-entropy", "adam")
    plan, weight = (
        ts.compile(step, chips(2), tensor_parallel=2, weight_memory="streaming"),
        whole(6, 4),
    )
    assert plan.profile.streaming_memory_bytes == 3 * weight.nbytes // 2
    plan.set_state("w0", weight)
    with pytest.raises(ts.Error, match="class"):
        plan.run({"x": whole(4, 6), "target": [0, 1, 2, 9]})
    np.testing.assert_array_equal(plan.state("w0"), weight)


def test_streaming_memory_has_a_size():
    with pytest.raises(ts.OutOfMemoryError, match=r"1,024 B in one chip's Streaming Memory"):
        ts.compile(
            perceptron(whole(16, 16)), chips(1, streaming_bytes=1000), weight_memory="streaming"
        )


def test_fit_gives_the_best_by_each_measure():
    graph, target = (
        perceptron(blank(256, 1024), blank(1024, 256)),
        chips(1, 8, bytes_per_tile=100_000),
    )
    with pytest.raises(
        ts.OutOfMemoryError, match=r"Fewest chips: 1 chip with.*weight_memory=streaming"
    ):
        ts.fit(graph, target)
    best = best_spreads(Fitter(graph, target), ts.compile(graph, target).options, [])
    assert best[SHORTEST].options.tensor_parallel > 1
    assert best[SHORTEST].profile.total_seconds < best[FEWEST].profile.total_seconds
    assert batches_a_second(best[MOST]) == max(map(batches_a_second, best.values()))
    assert ts.fit(graph, chips(4, 8, bytes_per_tile=100_000)).options.tensor_parallel > 1


def test_reports_have_rows_for_collectives_and_streams():
    options = {"replicas": 2, "tensor_parallel": 2, "weight_memory": "streaming", "io_tiles": 32}
    step = ts.training(perceptron(whole(8, 16), whole(16, 8)), "mse")
    plan = ts.compile(step, chips(8, 40), micro_batches=3, **options)
    assert {"all_reduce", "fetch", "store"} <= {total.name for total in plan.profile.by_type}
    tracks = {event["args"].get("name") for event in chrome_trace(plan)["traceEvents"]}
    assert {"Collectives", "Streaming Memory"} <= tracks
    assert "one of 4 members" in profile_html(plan, "") and "one of 4" in plan._repr_html_()


def test_an_input_that_is_added_to_partial_sums_counts_once():
    g, weights = ts.Graph(), whole(2, 64, 1)
    y = g.input("first", (4, 1), "float32")
    for number, weight in enumerate(weights):
        y = y + g.input(f"x{number}", (4, 64), "float32") @ g.constant(f"w{number}", weight)
    g.output("y", y)
    plan, first, xs = ts.compile(g, chips(2), tensor_parallel=2), whole(4, 1) + 3, whole(2, 4, 64)
    assert collectives(plan) == ["all_reduce"]
    found = plan.run({"first": first, "x0": xs[0], "x1": xs[1]})["y"]
    np.testing.assert_array_equal(found, first + (xs @ weights).sum(0))


def test_fused_queries_keys_and_values_are_split_by_heads():
    g = ts.Graph()
    fused = g.input("x", (1, 2, 32), "float32") @ g.constant("fused", whole(32, 96))
    q, k, v = (
        ops.transpose(ops.reshape(part, (1, 2, 4, 8)), (0, 2, 1, 3))
        for part in ops.split(fused, [32, 64], -1)
    )
    mixed = ops.reshape(ops.transpose(ops.attention(q, k, v), (0, 2, 1, 3)), (1, 2, 32))
    g.output("y", ops.layer_norm(mixed @ g.constant("out", whole(32, 32))))
    assert collectives(ts.compile(g, chips(2), tensor_parallel=2)) == ["all_reduce"]


@pytest.mark.parametrize("starts", [(0, 34, 68), (34, 0, 68)])
def test_a_tied_head_in_parts_has_its_table_split(starts):
    g, table, index = ts.Graph(), whole(101, 3), np.array([5, 100])
    words = g.constant("words", table)
    x = ops.gather(words, g.input("index", (2,), "int32"))
    g.output("y", ops.concat([x @ ops.transpose(words[k : k + 34]) for k in starts], -1))
    plan = ts.compile(g, chips(2), tensor_parallel=2)
    rows = np.concatenate([table[k : k + 34] for k in starts])
    np.testing.assert_array_equal(plan.run({"index": index})["y"], table[index] @ rows.T)
    if starts[0] == 0:
        assert "split along axis 0" in plan.explain("words") and len(collectives(plan)) == 1


def test_a_weight_in_quantised_blocks_that_do_not_divide_is_split():
    g, first, x = ts.Graph(), whole(2, 224), whole(1, 2)
    q, scale = whole(7, 32, 1).astype(np.int8), whole(7, 1, 1)
    blocks = ops.cast(g.constant("q", q), "float32") * g.constant("scale", scale)
    hidden = ops.relu(g.input("x", x.shape, "float32") @ g.constant("first", first))
    g.output("y", hidden @ ops.reshape(blocks, (224, 1)))
    plan = ts.compile(g, chips(4), tensor_parallel=4)
    assert collectives(plan) == ["all_reduce"] and plan.layout("q").shape == (7, 8, 1)
    wanted = np.maximum(x @ first, 0) @ (q * scale).reshape(224, 1)
    np.testing.assert_array_equal(plan.run({"x": x})["y"], wanted)


def test_an_op_with_a_pinned_split_is_not_fetched_in_parts():
    graph, target = perceptron(blank(128, 128)), chips(1, bytes_per_tile=20_000)
    split = ts.compile(graph, target).splits("y")[0]
    graph.pin_split(graph.outputs["y"], split)
    profile = ts.compile(graph, target, weight_memory="streaming").profile
    assert len({step.label for step in profile.steps if step.op == "fetch"}) == 1


def test_a_streamed_weight_is_fetched_again_after_the_micro_batches():
    program = RandomProgram(6387)  # its state's own share is taken in the loop and in the update
    assert (program.spread["weight_memory"], program.micro_batches) == ("streaming", 3)
    program.check("popart", inplace=True)
