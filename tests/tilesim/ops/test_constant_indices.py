"""Gathers and scatters whose indices are constant, which copy rows where that beats the grid."""

import json
import re

import numpy as np
import pytest

import tilesim as ts
from examples import partition_a_mesh
from tests.support import references
from tests.support.running import run_on_garbage
from tests.support.samples import whole_numbers
from tilesim import layouts, ops
from tilesim.base.constants import Deferred
from tilesim.graph.tensor import Spec
from tilesim.workloads.message_passing import mesh_edges, message_passing

TILES = 48
CHIP = ts.Target.named("mk2", tiles=TILES)
NODES, EDGES = mesh_edges(3000, shuffle=True)
SOURCE, TARGET = EDGES
TABLE_OPS = ("gather", "scatter_add")
RNG = np.random.default_rng(0)
GRAPHS = {
    "mesh": EDGES,
    "random": RNG.integers(NODES, size=(2, 3000)),
    "isolated and repeated": RNG.integers(NODES // 2, size=(2, 1500)).repeat(2, axis=1),
    "hub": np.where(np.arange(3000) % 2, RNG.integers(NODES, size=(2, 3000)), 7),
    "permutation": RNG.permuted(np.tile(np.arange(NODES), (2, 1)), axis=1),
}
LAYOUTS = {
    "free": lambda shape: None,
    "cut rows": lambda shape: layouts.linear(shape, TILES - 1),
    "columns": lambda shape: layouts.blocked(shape, (2, shape[1])),
    "transposed": lambda shape: layouts.blocked(shape[::-1], (1, TILES)).transpose(),
    "partition": lambda shape: layouts.partitioned(shape, EDGES, TILES),
}


def outputs(plan, inputs):
    found = plan.run(inputs)
    for name, array in run_on_garbage(plan, inputs).items():
        assert array.tobytes() == found[name].tobytes()
    return found


def copies_rows(plan, tensor):
    return "Its indices are constant" in plan.explain(tensor)


def passing(edges, x, layout=None):
    g = ts.Graph()
    messages = ops.gather(g.input("x", x.shape, x.dtype, layout), g.constant("source", edges[0]))
    sums = ops.scatter_add(messages, g.constant("target", edges[1]), len(x))
    g.output("sums", sums)
    return g, messages, sums


@pytest.mark.parametrize(
    ("graph", "layout", "dtype"),
    [
        *((graph, layout, "float32") for graph in GRAPHS for layout in ("free", "partition")),
        *(("mesh", layout, "float32") for layout in ("cut rows", "columns", "transposed")),
        ("hub", "free", "float16"),
    ],
)
def test_values_are_numpys_however_the_graph_and_the_nodes_lie(graph, layout, dtype):
    edges, x = GRAPHS[graph], whole_numbers(NODES, 7, dtype=dtype)
    g, messages, sums = passing(edges, x, LAYOUTS[layout](x.shape))
    g.output("messages", messages)
    plan = ts.compile(g, CHIP)
    found = outputs(plan, {"x": x})
    assert copies_rows(plan, messages) and copies_rows(plan, sums)
    assert np.array_equal(found["messages"], x[edges[0]])
    assert np.array_equal(found["sums"], references.scatter_add(x[edges[0]], edges[1], NODES))


def test_no_edges_give_zeros():
    x = whole_numbers(5, 3)
    for strategy in ("unwind", "search"):
        plan = ts.compile(passing(np.zeros((2, 0), np.int32), x)[0], CHIP, strategy)
        assert np.array_equal(plan.run({"x": x})["sums"], np.zeros_like(x))


def test_each_tile_receives_once_just_the_rows_that_it_lacks_and_pays_code_for_them():
    tile_of_node = RNG.permutation(np.arange(NODES) % TILES)
    g = ts.Graph()
    x = g.input("x", (NODES, 8), "float32", layouts.by_rows((NODES, 8), np.sort(tile_of_node)))
    g.output("y", ops.gather(x, g.constant("source", SOURCE)))
    plan = ts.compile(g, CHIP)
    homes, lacking = np.sort(tile_of_node), set()
    for tile, held in enumerate(plan.layout("y").intervals()):
        rows = [row for begin, end in held for row in SOURCE[begin // 8 : end // 8]]
        lacking |= {(tile, row) for row in rows if homes[row] != tile}
    assert plan.profile.exchange_bytes == 8 * 4 * len(lacking)
    messages = sum((tile, row - 1) not in lacking for tile, row in lacking)
    assert plan.profile.memory.code["exchange_code"].sum() >= 4 * messages


def test_a_scatter_sends_one_row_for_each_distinct_target_that_lies_elsewhere():
    target, tile_of_edge = GRAPHS["isolated and repeated"][1], np.arange(3000) * TILES // 3000
    g = ts.Graph()
    x = g.input("x", (3000, 8), "float32", layouts.by_rows((3000, 8), tile_of_edge))
    g.output("y", ops.scatter_add(x, g.constant("target", target), NODES))
    plan = ts.compile(g, CHIP)
    homes = np.repeat(np.arange(TILES), plan.layout("y").tile_elements // 8)
    sent = {(tile, row) for tile, row in zip(tile_of_edge, target) if homes[row] != tile}
    assert plan.profile.exchange_bytes == 8 * 4 * len(sent)


def test_cost_follows_the_order_of_the_nodes_under_every_strategy_but_popart():
    def profile(shuffle, strategy):
        return ts.compile(message_passing(3000, 32, shuffle), CHIP, strategy).profile

    assert profile(0, "popart").cycles == profile(1, "popart").cycles
    for strategy in ("linear", "direct", "unwind"):
        own, shuffled = profile(0, strategy), profile(1, strategy)
        assert own.exchange_bytes < 0.6 * shuffled.exchange_bytes
        assert own.cycles < shuffled.cycles < profile(1, "popart").cycles


def test_a_pinned_partition_exchanges_less_than_the_shuffled_order():
    x = whole_numbers(NODES, 32)
    shuffled, partitioned = (
        ts.compile(passing(EDGES, x, LAYOUTS[layout](x.shape))[0], CHIP).profile
        for layout in ("free", "partition")
    )
    assert partitioned.exchange_bytes < 0.5 * shuffled.exchange_bytes
    assert partitioned.cycles < 0.9 * shuffled.cycles


def test_sums_lie_as_the_pinned_nodes_do():
    x = whole_numbers(NODES, 8)
    pinned = LAYOUTS["partition"](x.shape)
    assert ts.compile(passing(EDGES, x, pinned)[0], CHIP).layout("sums") == pinned


def test_a_lone_op_works_where_a_partition_has_its_rows():
    g, x, updates = ts.Graph(), whole_numbers(NODES, 8), whole_numbers(3000, 8)
    nodes = g.input("x", x.shape, x.dtype, LAYOUTS["partition"](x.shape))
    by_target = layouts.by_rows(updates.shape, RNG.permutation(np.arange(NODES) % TILES)[TARGET])
    edges = g.input("updates", updates.shape, updates.dtype, by_target)
    g.output("picked", ops.gather(nodes, g.constant("source", SOURCE)))
    g.output("sums", ops.scatter_add(edges, g.constant("target", TARGET), NODES + 1))
    plan = ts.compile(g, CHIP)
    found = outputs(plan, {"x": x, "updates": updates})
    assert plan.profile.exchange_bytes == 0
    assert np.array_equal(found["picked"], x[SOURCE])
    assert np.array_equal(found["sums"], references.scatter_add(updates, TARGET, NODES + 1))


def test_the_grid_stays_where_it_is_better():
    g = ts.Graph()
    g.output("y", y := ops.gather(g.input("x", (4, 50_000), "float32"), [3, 0, 1, 3]))
    plan = ts.compile(g, CHIP)
    assert not copies_rows(plan, y) and plan.profile.exchange_bytes < 1000


@pytest.mark.parametrize(
    "index",
    [
        lambda g: g.constant("edges", EDGES)[0],
        lambda g: ops.cast(g.constant("edges", EDGES.T.astype(np.float32))[:, 0], "int32"),
        lambda g: g.constant("lowered", SOURCE - 2 * NODES) + NODES,
        lambda g: ops.gather(g.constant("reversed", SOURCE[::-1]), np.arange(3000)[::-1]),
        lambda g: g.hold("late", Spec((3000,), SOURCE.dtype), Deferred(SOURCE.copy)),
    ],
    ids=["view", "cast", "sum", "gather", "deferred"],
)
def test_what_is_worked_out_from_constants_is_constant(index):
    g, x = ts.Graph(), whole_numbers(NODES, 7)
    g.output("y", y := ops.gather(g.input("x", x.shape, x.dtype), index(g)))
    plan = ts.compile(g, CHIP)
    assert copies_rows(plan, y)
    assert np.array_equal(plan.run({"x": x})["y"], x[SOURCE])


def test_no_weight_is_read_for_an_index():
    g = ts.Graph()
    weight = g.hold("w", Spec((3000, NODES), np.dtype("float32")), Deferred(pytest.fail))
    g.output("y", y := ops.gather(g.input("x", (NODES, 7), "float32"), ops.argmax(weight, 1)))
    assert not copies_rows(ts.compile(g, CHIP), y)


@pytest.mark.parametrize("bad", [-1, NODES])
def test_a_constant_index_out_of_range_is_refused_with_its_position(bad):
    edges, x = EDGES.copy(), whole_numbers(NODES, 7)
    edges[1, 77] = bad
    with pytest.raises(ts.Error, match=rf"'target' holds {bad} at \[77\]"):
        ts.compile(passing(edges, x)[0], CHIP).run({"x": x})


@pytest.mark.parametrize("graph", ["random", "hub"])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_into_a_table_take_in_its_rows(reduction, graph):
    target = GRAPHS[graph][1]
    table, updates = whole_numbers(NODES, 7), np.sign(whole_numbers(3000, 7) + 0.5, dtype="f")
    g = ts.Graph()
    index = ops.broadcast_to(g.constant("target", target)[:, None], updates.shape)
    operands = g.input("table", table.shape, "float32"), g.input("updates", (3000, 7), "float32")
    g.output("y", ops.scatter_elements(operands[0], index, operands[1], 0, reduction))
    plan, expected = ts.compile(g, CHIP), table.copy()
    if reduction == "none":
        expected[target] = updates
    else:
        ufuncs = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        ufuncs[reduction].at(expected, target, updates)
    assert np.array_equal(outputs(plan, {"table": table, "updates": updates})["y"], expected)
    assert plan.profile.cycles < ts.compile(g, CHIP, "popart").profile.cycles


def test_each_batch_entry_may_have_indices_of_its_own():
    x, index = whole_numbers(2, NODES, 7), EDGES[..., None]
    g = ts.Graph()
    g.output("y", ops.gather_nd(g.input("x", x.shape, x.dtype), g.constant("i", index), 1))
    plan = ts.compile(g, CHIP)
    assert np.array_equal(outputs(plan, {"x": x})["y"], np.take_along_axis(x, index, 1))
    assert plan.profile.cycles < ts.compile(g, CHIP, "popart").profile.cycles


@pytest.mark.parametrize("strategy", ["unwind", "search-layouts"])
def test_a_step_of_training_copies_rows_in_both_directions(strategy):
    x, wanted = whole_numbers(NODES, 8), np.ones((NODES, 8), np.float32)
    g = ts.Graph()
    messages = ops.gather(g.constant("x", x), g.constant("source", SOURCE))
    g.output("y", ops.scatter_add(messages, g.constant("target", TARGET), NODES))
    step = ts.training(g, "mse", learning_rate=100)
    plan = ts.compile(step, CHIP, strategy)
    (labels,) = step.inputs
    plan.run({labels: wanted})
    error = references.scatter_add(x[SOURCE], TARGET, NODES) - wanted
    grad = references.scatter_add(2 * error[TARGET] / x.size, SOURCE, NODES)
    np.testing.assert_allclose(plan.state("x"), x - 100 * grad, atol=1e-4)
    indexed = [t for t in step.tensors if t.producer and t.producer.op.name in TABLE_OPS]
    assert [copies_rows(plan, each) for each in indexed] == [True] * 4


def test_an_onnx_model_copies_rows_too(tmp_path):
    g, x = ts.Graph(), whole_numbers(NODES, 7)
    edges = g.constant("edge_index", EDGES.astype(np.int64))
    messages = ops.gather(g.input("x", x.shape, x.dtype), edges[0])
    index = ops.broadcast_to(edges[1][:, None], messages.shape)
    g.output("sums", ops.scatter_elements(np.zeros_like(x), index, messages, 0, "add"))
    ts.save(g, tmp_path / "model.onnx")
    plan = ts.compile(ts.load(tmp_path / "model.onnx"), CHIP)
    assert (
        plan.profile.exchange_bytes
        <= 1.2 * ts.compile(passing(EDGES, x)[0], CHIP).profile.exchange_bytes
    )
    assert np.array_equal(
        plan.run({"x": x})["sums"], references.scatter_add(x[SOURCE], TARGET, NODES)
    )


def test_the_search_partitions_nodes_and_edges_and_its_choices_can_be_saved(tmp_path):
    x = whole_numbers(NODES, 32)
    g, messages, _ = passing(EDGES, x)
    plan = ts.compile(g, CHIP, "search-layouts")
    homes = np.empty(NODES, int)
    for tile, held in enumerate(plan.layout("x").intervals()):
        for begin, end in held:
            homes[begin // 32 : end // 32] = tile
    cut, balance = re.search(
        r"cut of ([\d,]+) .* balance of ([\d.]+)", plan.explain(messages)
    ).groups()
    assert int(cut.replace(",", "")) == (homes[SOURCE] != homes[TARGET]).sum() < 1500
    assert float(balance) == pytest.approx(np.bincount(homes).max() * TILES / NODES, abs=0.005)
    assert plan.profile.cycles < 0.9 * ts.compile(g, CHIP).profile.cycles

    plan.save(tmp_path / "choices.json")
    again = ts.compile(g, CHIP, tmp_path / "choices.json")
    assert again.profile.cycles == plan.profile.cycles
    expected = references.scatter_add(x[SOURCE], TARGET, NODES)
    assert np.array_equal(outputs(again, {"x": x})["sums"], expected)


def test_saved_choices_keep_the_grid_of_popart_and_of_files_that_say_nothing(tmp_path):
    g, path = passing(EDGES, whole_numbers(NODES, 8))[0], tmp_path / "choices.json"
    plan = ts.compile(g, CHIP, "popart")
    plan.save(path)
    assert ts.compile(g, CHIP, path).profile.cycles == plan.profile.cycles
    file = json.loads(path.read_text())
    del file["constant_indices"]
    for parts, outcome in ((5, "rows 5 x columns 2"), (25, "its tiles must be at most 48")):
        option = {"rows": parts, "columns": 2, "indices": 1, "groups": 1}
        path.write_text(json.dumps(file | {"ops": {"gather:1": {"option": option}}}))
        try:
            said = ts.compile(g, CHIP, path).explain("gather:1")
        except ts.Error as refusal:
            said = str(refusal)
        assert outcome in said


def test_the_example_compares_an_order_a_shuffle_and_a_partition(capsys):
    partition_a_mesh.main(3000, TILES)
    lines = capsys.readouterr().out.splitlines()[1:6]
    popart, own, shuffled, pinned, found = (int(x.split()[-1].replace(",", "")) for x in lines)
    assert popart > shuffled > own > max(pinned, found)
