"""The search, against the rules and against trying every choice."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest

import tilesim as ts
from tests.support.random_graphs import RandomGraph
from tests.support.running import run_on_garbage
from tilesim import layouts, ops
from tilesim.base.catalog import STRATEGIES
from tilesim.compiler.assembly import assemble
from tilesim.extend import Op, vertex
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.ops.windows import partitions
from tilesim.ops.windows.problem import Partition
from tilesim.passes.prepare import prepare
from tilesim.program.profile import Profile
from tilesim.strategies.rules import by_rule
from tilesim.strategies.search.descent import Descent
from tilesim.strategies.search.inline_calls import call_cycles
from tilesim.strategies.search.wishes import consumers_of, wish_of
from tilesim.workloads import WORKLOADS

RULES = ("linear", "direct", "unwind", "popart")


def chip(tiles=16, **fields):
    return ts.Target.named("mk2", tiles=tiles, **fields)


def rival_creators(rng):
    """The first creator is the cheaper one to disappoint."""
    g, side = ts.Graph(), int(rng.integers(24, 64))
    x = g.input("x", (side, side, 3), "float32")
    g.output("first", ops.normalize_image(x, [0, 0, 0], [1, 1, 1]))
    for i in range(2):
        turned = ops.reverse(ops.transpose(x, (1, 0, 2)), [i])
        g.output(f"turned{i}", ops.normalize_image(turned, [0, 0, i], [1, 1, 1]))
    return g


def two_matmuls(rng):
    g, (m, k, n) = ts.Graph(), rng.integers(16, 200, 3).tolist()
    a, b = g.input("a", (m, k), "float32"), g.input("b", (k, n), "float32")
    g.output("y", (a @ b) @ ops.transpose(b))
    return g


def pinned_operand(rng):
    g, (m, k, n) = ts.Graph(), (8 * rng.integers(2, 20, 3)).tolist()
    a = g.input("a", (m, k), "float16", layouts.blocked((m, k), (4, 2)))
    y = a @ g.constant("w", np.ones((k, n), np.float16))
    g.output("y", y + g.input("bias", (n,), "float16"))
    return g


def shared_tensor(rng):
    g, shape = ts.Graph(), (int(rng.integers(40, 90)), 64)
    x = g.input("x", shape, "float32", layouts.blocked(shape, (1, 2)))
    for i in range(2):
        g.output(f"y{i}", x @ g.input(f"w{i}", (64, 48), "float32"))
    return g


def fewest_cycles(graph, target):
    """Every mix of the ops' options and preloads, the free tensors' wishes, and remaps."""
    planner = Planner(target, inplace=True)
    schedule = Schedule(graph, planner)
    placement = by_rule.place(schedule, planner, "unwind")
    free = [tensor for tensor in schedule.free if tensor not in graph.pinned]
    shared = [tensor for tensor in schedule.tensors if len(schedule.consumers[tensor]) > 1]

    def cycles():
        for tensor in schedule.free:
            placement.place(tensor)
        for node in schedule.nodes:
            placement.lower(node)
        return sum(each.fragment.cycles for each in placement.lowered.values())

    def ways(node):
        lying = [placement.placed[tensor].layout for tensor in node.inputs]
        for kept in {frozenset(), placement.constant_inputs(node)}:
            site = replace(planner.site(node), preloaded=kept)
            yield from ((option, kept) for option in {None, *node.op.options(site, lying)})

    def wishes(tensor):
        found = (wish_of(placement, each) for each in consumers_of(placement, tensor))
        return list({wish.key: wish for wish in found if wish is not None}.values())

    results = []
    for chosen in itertools.product(*[list(ways(node)) for node in schedule.nodes]):
        for node, (option, kept) in zip(schedule.nodes, chosen):
            placement.options[node], placement.preloaded[node] = option, kept
        placement.remaps = {}
        cycles()
        starts = [[planner.site_for().linear(t.spec), *wishes(t)] for t in free]
        remaps = [[None, *wishes(tensor)] for tensor in shared]
        for mix in itertools.product(*starts, *remaps):
            placement.layouts.update(zip(free, mix))
            placement.remaps = {t: to for t, to in zip(shared, mix[len(free) :]) if to is not None}
            results.append(cycles())
    assert len(set(results)) > 3
    return min(results)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", [rival_creators, two_matmuls, pinned_operand, shared_tensor])
def test_search_is_within_two_percent_of_trying_every_choice(model, seed):
    graph, target = model(np.random.default_rng(seed)), chip((8, 16, 64)[seed])
    assert ts.compile(graph, target, "search").profile.cycles <= 1.02 * fewest_cycles(graph, target)


@pytest.mark.parametrize(("m", "k", "n"), [(96, 64, 80), (8, 512, 64), (300, 16, 24)])
def test_search_is_near_the_best_of_all_splits_of_a_matmul(m, k, n, monkeypatch):
    """The splits are listed here, and owe nothing to what the op offers a search."""
    g = ts.Graph()
    g.output("y", g.input("a", (m, k), "float32") @ g.input("b", (k, n), "float32"))
    found, cycles = ts.compile(g, chip(8), "search").profile.cycles, []
    for rows, summed, columns in itertools.product(range(1, 9), repeat=3):
        for order in ("gkbyxn", "gknbyx") if 4 <= rows * summed * columns <= 8 else ():
            split = Partition((1, rows, 1, 1, summed, columns), order)
            monkeypatch.setattr(partitions, "plan", lambda problem, target, split=split: split)
            cycles.append(ts.compile(g, chip(8)).profile.cycles)
    assert found <= 1.02 * min(cycles) < max(cycles)


@pytest.mark.parametrize("seed", range(16))
def test_a_search_is_never_worse_than_a_rule(seed):
    case = RandomGraph(seed)
    profiles = {name: ts.compile(case.graph, chip(case.tiles), name).profile for name in STRATEGIES}
    assert profiles["search"].cycles <= profiles["search-layouts"].cycles
    assert profiles["search"].cycles <= min(profiles[rule].cycles for rule in RULES)
    assert profiles["search-memory"].max_tile_bytes <= min(
        profiles[r].max_tile_bytes for r in RULES
    )


@pytest.mark.parametrize("memory", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_local_prices_add_up_to_the_whole_programs(seed, memory):
    case = RandomGraph(100 + seed)
    planner = Planner(chip(case.tiles), inplace=True)
    schedule = Schedule(prepare(case.graph, planner).graph, planner)
    placement = by_rule.place(schedule, planner, "linear")
    descent = Descent(placement, memory, budget=60, real_bytes=0)
    list(descent.rounds())
    profile = Profile.of(assemble(placement).program)
    assert descent.editor.cycles == profile.cycles - call_cycles(profile).total()


def test_one_remap_serves_several_consumers():
    plans = {
        (strategy, remap): ts.compile(WORKLOADS["remap-fanout"](remap, height=32), chip(), strategy)
        for strategy, remap in (("unwind", 0), ("unwind", 1), ("search", 0))
    }
    cycles = {key: plan.profile.cycles for key, plan in plans.items()}
    assert cycles["search", 0] <= cycles["unwind", 1] < 0.75 * cycles["unwind", 0]
    assert "remapped once for all its consumers" in plans["search", 0].explain()


def layer_with_weights():
    g, rng = ts.Graph(), np.random.default_rng(0)
    x, w = (rng.integers(-2, 3, shape).astype(np.float32) for shape in ((256, 64), (64, 64)))
    g.output("y", g.input("x", x.shape, "float32") @ g.constant("w", w))
    return g, x, x @ w


def test_kept_copies_of_constants_are_charged_and_survive_runs():
    graph, x, expected = layer_with_weights()
    base, plan = (ts.compile(graph, chip(), strategy) for strategy in ("unwind", "search"))
    always_live = [p.profile.memory.by_kind["always_live"].sum() for p in (base, plan)]
    assert plan.profile.exchange_cycles < base.profile.exchange_cycles
    assert always_live[1] > always_live[0] == 64 * 64 * 4
    assert "between runs, which saves" in plan.explain("w")
    for result in (plan.run({"x": x}), plan.run({"x": x}), run_on_garbage(plan, {"x": x})):
        assert np.array_equal(result["y"], expected)


def test_search_makes_a_plan_fit_that_no_rule_fits():
    graph = WORKLOADS["spline-weighting"](edges=600)
    tight = chip(64, bytes_per_tile=150_000)
    graph.output("ballast", graph.constant("ballast", np.zeros(64 * 50_000, np.uint8)))
    assert not any(ts.compile(graph, tight, rule).profile.fits for rule in RULES)
    assert ts.compile(graph, tight, "search").profile.fits


def test_the_budget_is_counted_in_moves():
    graph = WORKLOADS["attention"](sequence=16, heads=2, head_size=16)
    cycles = [ts.compile(graph, chip(), ts.Search(moves=n)).profile.cycles for n in (0, 100, 100)]
    assert cycles[0] == min(ts.compile(graph, chip(), rule).profile.cycles for rule in RULES)
    assert cycles[0] > cycles[1] == cycles[2]


@pytest.mark.parametrize(
    ("options", "words"), [({"objective": "memroy"}, "'memory'"), ({"moves": -1}, "at least 0")]
)
def test_a_bad_search_is_refused(options, words):
    with pytest.raises(ts.Error, match=words):
        ts.Search(**options)


SQUARE = (64, 64)
BY_HAND = [layouts.blocked(SQUARE, splits) for splits in ((16, 1), (1, 16), (4, 4))]


@pytest.mark.parametrize(
    "function",
    [
        lambda a: ops.sum(a, 0),
        lambda a: a - ops.mean(a, 0, True),
        lambda a: a + ops.reverse(a, [0]),
        lambda a: ops.softmax(a, 0),
    ],
)
def test_search_matches_layouts_that_are_pinned_or_remapped_by_hand(function):
    def profile(strategy, pinned=None, remap=None):
        g = ts.Graph()
        a = g.input("a", SQUARE, "float32", pinned)
        g.output("y", function(a if remap is None else ops.remap(a, remap)))
        return ts.compile(g, chip(), strategy).profile

    pinned = [profile("unwind", layout) for layout in BY_HAND]
    assert profile("search").cycles <= 1.02 * min(each.cycles for each in pinned)
    assert profile("search-memory").max_tile_bytes <= 1.02 * min(p.max_tile_bytes for p in pinned)
    remapped = [profile("unwind", BY_HAND[2], layout).cycles for layout in (None, *BY_HAND)]
    assert profile("search", BY_HAND[2]).cycles <= 1.02 * min(remapped)


def test_search_fits_wherever_search_memory_does():
    graph = WORKLOADS["attention"](sequence=16, heads=2, head_size=16)
    least = ts.compile(graph, chip(64), "search-memory").profile.max_tile_bytes
    assert ts.compile(graph, chip(64, bytes_per_tile=least), "search").profile.fits


@vertex
def accumulate(x, total):
    for i in range(len(x)):
        total[i] += x[i]


@dataclass(frozen=True)
class ByColumns(Op):
    """Its input in column blocks, plus a second if there is one. It offers too many blocks too."""

    def infer(self, w, *x):
        return w.spec

    def options(self, site, layouts):
        return [4, 64]

    def lower(self, b, w, *x):
        columns = layouts.blocked(w.shape, (1, b.site.option or 8))
        out = b.fetch(w, columns)
        for each in x:
            b.compute(accumulate, [b.fetch(each, columns)], [out], 100)
        return out


@pytest.mark.parametrize("accumulates", [False, True])
def test_search_keeps_a_users_op_right(accumulates):
    g, values = ts.Graph(), np.arange(64 * 64, dtype=np.float32).reshape(SQUARE)
    x, w = g.input("x", SQUARE, "float32"), g.constant("w", values, layouts.blocked(SQUARE, (8, 1)))
    g.output("y", ByColumns()(w, x) if accumulates else ops.relu(x) + ByColumns()(w))
    plan = ts.compile(g, chip(8), "search")
    for _ in range(2):
        assert np.array_equal(plan.run({"x": np.ones(SQUARE)})["y"], values + 1)


def test_an_exception_in_a_users_op_names_the_op_and_the_line():
    @dataclass(frozen=True)
    class Broken(ByColumns):
        def options(self, site, layouts):
            return [1 / 0]

    g = ts.Graph()
    g.output("y", Broken()(g.input("x", SQUARE, "float32")))
    with pytest.raises(ts.Error, match=r"op broken \(.*test_search.py, line \d+\): ZeroDivision"):
        ts.compile(g, chip(8), "search")
