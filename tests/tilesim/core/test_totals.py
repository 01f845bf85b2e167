"""Totals by type, op and layer, and the two floors."""

import json
from dataclasses import replace

import numpy as np
import pytest

import tilesim as ts
from tests.support.random_graphs import RandomGraph
from tilesim import ops
from tilesim.program.totals import layers_of, main_layers
from tilesim.workloads import WORKLOADS

ONE_TILE = ts.Target(tiles=1)


@pytest.fixture(scope="module")
def bert():
    graph = WORKLOADS["bert"](sequence=8, layers=5, hidden=64)
    return ts.compile(graph, ts.Target(tiles=8)).profile


def test_totals_that_do_not_overlap_add_up(bert):
    copying = sum(step.cycles for step in bert.steps if step.kind == "copy")
    for totals in (bert.by_type, bert.by_op, main_layers(bert.steps)):
        cycles = [total.cycles for total in totals]
        assert sum(cycles) == bert.cycles and cycles == sorted(cycles, reverse=True)
        assert sum(total.copy_share * total.cycles for total in totals) == pytest.approx(copying)
    counts = {total.name: total.ops for total in bert.by_type}
    assert (counts["softmax"], counts["layer_norm"], counts["matmul"]) == (5, 11, 41)


def test_a_layer_includes_those_inside_it(bert):
    layers = {total.name: total.cycles for total in bert.by_layer}
    for name in ("layer1", "layer1/attention", "layer1/attention/key"):
        inside = [step for step in bert.steps if f"{step.scope}/".startswith(f"{name}/")]
        assert layers[name] == sum(step.cycles for step in inside)


@pytest.mark.parametrize(
    ("scope", "layers"),
    [("", []), ("/a/b.1", ["/a", "/a/b.1"]), ("grad(a/y)/b", ["grad(a/y)", "grad(a/y)/b"])],
)
def test_a_scope_is_a_path(bert, scope, layers):
    assert layers_of(replace(bert.steps[0], scope=scope)) == layers


def test_numbered_blocks_with_no_parts_are_merged_too(bert):
    one = replace(bert.steps[0], cycles=1, busy_cycles=1)
    steps = [replace(one, scope=f"layer{n // 2}", name=str(n)) for n in range(12)]
    assert [(layer.name, layer.cycles) for layer in main_layers(steps)] == [("layer*", 12)]


def test_a_large_layer_of_many_small_parts_stays_whole(bert):
    scopes = ["forward"] * 15 + [f"backward/grad({letter})" for letter in "abcdefghijklmnopqrst"]
    steps = [replace(bert.steps[0], scope=scope, cycles=1, busy_cycles=1) for scope in scopes]
    assert [layer.name for layer in main_layers(steps)] == ["backward", "forward"]


def test_main_layers_open_a_large_layer_and_merge_a_series(bert):
    scopes = [f"/net/block.{n}/{part}" for n in range(6) for part in ("up", "up", "down")]
    scopes += ["/net", "", *(f"node{n}" for n in range(5))]
    steps = [replace(bert.steps[0], scope=scope, cycles=1, busy_cycles=1) for scope in scopes]
    assert {layer.name: layer.cycles for layer in main_layers(steps)} == {
        "/net/block.*/up": 12,
        "/net/block.*/down": 6,
        "/net (its own ops)": 1,
        "(in no layer)": 1,
        **{f"node{n}": 1 for n in range(5)},
    }


def test_the_json_has_the_totals_the_floors_and_the_peak(bert):
    figures, memory = json.loads(json.dumps(bert.to_dict())), bert.memory
    assert sum(total["cycles"] for total in figures["by_type"]) == bert.cycles
    assert "layer0/attention" in [total["name"] for total in figures["by_layer"]]
    assert 0 < figures["floors"]["max_tile_bytes"] < bert.max_tile_bytes
    peak = figures["memory"]["peak"]
    assert peak["step"] == memory.peak_steps[memory.fullest_tile]
    held = sum(variable["bytes"] for variable in peak["variables"])
    kinds = memory.fullest_by_kind()
    assert held == bert.max_tile_bytes - kinds["code_and_stack"] - kinds["gaps"]


@pytest.mark.parametrize(
    ("precision", "partials", "rate"),
    [("model", "float", 16), ("half", "float", 32), ("half", "half", 64)],
)
def test_the_arithmetic_floor_is_the_products_at_the_peak_rate(precision, partials, rate):
    g = ts.Graph()
    g.output("y", ops.relu(g.input("a", (64, 96), "float32") @ g.input("b", (96, 32), "float32")))
    profile = ts.compile(g, ts.Target(tiles=4), precision=precision, partials=partials).profile
    floor = 64 * 96 * 32 // (4 * rate)
    assert profile.floors.cycles == floor < profile.cycles
    totals = {total.name: total for total in profile.by_type}
    assert totals["matmul"].peak_use == pytest.approx(floor / totals["matmul"].cycles)
    assert totals["relu"].peak_use == 0


def spread(x):
    return ops.broadcast_to(x, (50, 100))


def two_branches(x):
    """In the order written both large tensors are live, but one could be summed first."""
    first, second = ops.exp(spread(x)), ops.relu(spread(x))
    return first.sum() + second.sum()


@pytest.mark.parametrize(
    ("function", "elements"),
    [
        (lambda x: ops.relu(ops.exp(x)), 100),  # each may overwrite the last
        (lambda x: x + ops.exp(x), 200),
        (lambda x: ops.exp(x) + ops.reverse(x, [0]), 200),
        (lambda x: ops.pad(x, 1000), 100),
        (lambda x: spread(x).sum(), 100),
        (lambda x: ops.exp(x) + x[:1], 101),
        (lambda x: x + x.graph.constant("c", np.ones(100, np.float32)), 200),
        (two_branches, 5000),
    ],
)
def test_the_memory_floor_counts_what_must_be_live(function, elements):
    g = ts.Graph()
    g.output("y", function(g.input("x", (100,), "float32")))
    assert ts.compile(g, ONE_TILE).profile.floors.max_tile_bytes == 4 * elements


def test_the_memory_floor_counts_a_loops_sequence_once():
    g = ts.Graph()
    total, rows = g.input("total", (10,), "float32"), g.input("rows", (100, 10), "float32")
    g.output("y", ops.scan(ops.add, [total], [rows])[0])
    assert 4000 <= ts.compile(g, ONE_TILE).profile.floors.max_tile_bytes < 4200


@pytest.mark.parametrize("seed", range(30))
def test_every_strategy_has_the_same_floors_and_none_beats_them(seed):
    random = RandomGraph(seed, ["float32"])
    target, floors = ts.Target(tiles=random.tiles), set()
    for strategy, inplace in (("linear", False), ("unwind", True), ("search-memory", True)):
        profile = ts.compile(random.graph, target, strategy, inplace).profile
        most_live = sum(profile.memory.live_totals().values()).max()
        assert (profile.floors.max_tile_bytes - 1) * random.tiles < most_live
        assert profile.floors.cycles <= profile.cycles
        floors.add(profile.floors)
    assert len(floors) == 1
