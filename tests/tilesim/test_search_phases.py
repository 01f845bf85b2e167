"""The search's moves that look beyond one op."""

import itertools
import weakref

import numpy as np
import pytest

import tilesim as ts
from tests.support.oracle import random_layout
from tests.support.random_programs import soak_case
from tests.support.running import run_on_garbage
from tilesim import layouts, ops
from tilesim.compiler import assembly
from tilesim.compiler.assembly import assemble
from tilesim.compiler.machine import Machine
from tilesim.compiler.names import Names
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.passes.rewriter import Rewritten
from tilesim.strategies.gains import Kind
from tilesim.strategies.rules import by_rule
from tilesim.strategies.run_order import cycles_of
from tilesim.strategies.search.bounds import _sure_cycles
from tilesim.strategies.search.chains import best_chain
from tilesim.strategies.search.editor import Editor, Move
from tilesim.workloads import WORKLOADS

CHIP = ts.Target.named("mk2", tiles=16)
rng = np.random.default_rng(0)


def whole(*shape):
    return rng.integers(-1, 2, shape).astype(np.float32)


def editor_of(graph):
    planner = Planner(CHIP, inplace=True)
    return Editor(by_rule.place(Schedule(graph, planner), planner, "unwind"))


def plan_of(graph, editor):
    placement = editor.placement
    names = Names(graph, graph, Rewritten.unchanged(graph), placement.schedule)
    made = assemble(placement)
    return ts.Plan("by hand", names, placement, made, {}, Machine([made.program]))


def kinds(plan):
    return {saving.kind for saving in plan.savings}


@pytest.mark.parametrize("seed", range(6))
def test_a_product_lands_in_any_layout(seed):
    a, b, g = whole(2, 5, 512), whole(512, 9), ts.Graph()
    g.output("y", y := g.input("a", a.shape, "float32") @ g.constant("b", b))
    editor, landing = editor_of(g), random_layout(np.random.default_rng(seed), y.shape, 16).packed()
    editor.apply(Move(Kind.LANDING, (), "", landings={y.producer: landing}))
    plan = plan_of(g, editor)
    assert plan.layout("y") == landing
    np.testing.assert_array_equal(run_on_garbage(plan, {"a": a})["y"], a @ b)


def test_a_branch_lands_on_its_trunk():
    g, shape = ts.Graph(), (16, 32)
    trunk = g.input("trunk", shape, "float32", layouts.blocked(shape, (1, 16)))
    g.output("y", trunk + g.input("a", (16, 1024), "float32") @ g.constant("b", whole(1024, 32)))
    plan = ts.compile(g, CHIP, "search-layouts")
    assert Kind.LANDING in kinds(plan)
    assert not any(step.kind == "copy" and step.op == "add" for step in plan.profile.steps)
    assert "Savings over" in plan.explain()


def perceptron(sizes, rows):
    g = ts.Graph()
    x = g.input("x", (rows, sizes[0]), "float32")
    for layer, shape in enumerate(itertools.pairwise(sizes)):
        x = ops.relu(x @ g.constant(f"w{layer}", whole(*shape)))
    g.output("y", x)
    return g


def test_a_chain_is_never_worse_than_the_ops_own_choices_and_at_times_better():
    gains = []
    for _ in range(6):
        editor = editor_of(perceptron((8 * rng.integers(2, 24, 5)).tolist(), rng.integers(8, 200)))
        before = editor.cycles
        editor.apply(best_chain(editor))
        gains.append(before - editor.cycles)
    assert min(gains) >= 0
    assert max(gains) > 0


def test_only_search_keeps_copies_and_both_inline():
    g = perceptron([64] * 5, 256)
    unwind, layouts_only, search = (
        ts.compile(g, CHIP, name) for name in ("unwind", "search-layouts", "search")
    )
    weights = [
        plan.profile.memory.by_kind["always_live"].sum() for plan in (unwind, layouts_only, search)
    ]
    assert weights[0] == weights[1] < weights[2]
    assert any(step.part == "arguments" for step in unwind.profile.steps)
    assert not any(step.part == "arguments" for step in layouts_only.profile.steps)
    assert Kind.KEPT in kinds(search) - kinds(layouts_only)


def temporaries(plan):
    return plan.profile.memory.fullest_by_kind()["temporary"]


def test_inputs_are_streamed_in_at_their_first_use():
    g, values = ts.Graph(), {f"x{i}": whole(4096) for i in range(8)}
    inputs = [g.input(name, (4096,), "float32") for name in values]
    g.output("y", sum(inputs[1:], inputs[0]))
    unwind, lean = (ts.compile(g, CHIP, name) for name in ("unwind", "search-memory"))
    assert (temporaries(unwind), temporaries(lean)) == (8 * 1024, 2 * 1024)
    np.testing.assert_array_equal(run_on_garbage(lean, values)["y"], sum(values.values()))


def test_ops_are_reordered_so_that_less_is_live():
    g, x = ts.Graph(), whole(4096)
    source = g.input("x", x.shape, "float32")
    scaled = [source * float(factor) for factor in range(2, 10)]
    g.output("y", sum(scaled[1:], scaled[0]))
    unwind, lean = (ts.compile(g, CHIP, name) for name in ("unwind", "search-memory"))
    assert Kind.ORDER in kinds(lean)
    assert temporaries(lean) < 3.1 * 1024 < 8 * 1024 <= temporaries(unwind)
    np.testing.assert_array_equal(run_on_garbage(lean, {"x": x})["y"], 44 * x)


def test_constants_go_to_the_emptier_tiles():
    g, weight = ts.Graph(), whole(64, 256)
    ballast = g.constant("ballast", whole(8, 1024), layouts.blocked((8, 1024), (8, 1)))
    g.output("ballast", ballast)
    g.output("w", g.constant("w", weight))
    plan = ts.compile(g, CHIP, "search-memory")
    assert Kind.LEVELLING in kinds(plan)
    assert plan.profile.memory.by_kind["always_live"].max() <= (32 + 64) * 1024 // 16 + 64
    np.testing.assert_array_equal(plan.run({})["w"], weight)


def test_the_searches_help_each_other_beyond_a_dozen_ops():
    g = WORKLOADS["attention"](sequence=32, heads=2, head_size=16)
    least = ts.compile(g, CHIP, "search-memory").profile.max_tile_bytes
    assert least <= ts.compile(g, CHIP, "search-layouts").profile.max_tile_bytes
    tight = ts.Target.named("mk2", tiles=16, bytes_per_tile=14_504)
    assert ts.compile(g, tight, "search").profile.fits


def require_true_floors(graph, target):
    unwound = ts.compile(graph, target)._placement
    for rule in ("linear", "direct", "unwind", "popart"):
        placement = by_rule.place(unwound.schedule, unwound.planner, rule)
        for node in unwound.schedule.executed:
            assert _sure_cycles(unwound, node) <= cycles_of(placement, node), (rule, node.label)


@pytest.mark.parametrize("seed", range(20))
def test_no_rule_beats_the_floor_by_which_a_search_gives_it_up(seed):
    case = soak_case(seed)
    require_true_floors(case.graph, ts.Target.named("mk2", tiles=case.tiles))


@pytest.mark.parametrize("name", ["attention", "resnet-block"])
def test_the_floor_holds_on_a_whole_chip(name):
    require_true_floors(WORKLOADS[name](), "mk2")


def test_a_move_of_many_layers_is_given_up_once_the_first_two_lose():
    g = ts.Graph()
    x = g.input("x", (8, 256), "float32")
    for layer in range(6):
        x = x @ g.constant(f"w{layer}", whole(256, 256))
    g.output("y", x)
    editor = editor_of(g)
    twins = [node for node in editor.placement.schedule.nodes if node.op.name == "matmul"]
    slowest = twins[0].op.splits(editor.placement.site(twins[0]))[-1].option
    move = Move(Kind.SPLIT, (), "", options=dict.fromkeys(twins, slowest))
    start, cycles = editor.mark(), editor.cycles
    with pytest.raises(ts.Error, match="loses"):
        editor.apply(move, must_gain=True)
    assert twins[-1] not in editor.undo(start)
    assert editor.cycles == cycles
    editor.apply(move)
    assert editor.cycles > cycles


def test_a_search_frees_each_program_that_it_has_judged_at_once(monkeypatch):
    """The collector is off while it plans, so a cycle of references would keep them all."""
    drafts, alive, without_idle_copies = [], [], assembly.without_idle_copies

    def watched(draft):
        alive.append(sum(each() is not None for each in drafts))
        drafts.append(weakref.ref(draft))
        return without_idle_copies(draft)

    monkeypatch.setattr(assembly, "without_idle_copies", watched)
    g = ts.Graph()
    g.output("y", ops.relu(g.input("x", (8, 32), "float32") @ g.constant("w", whole(32, 32))))
    ts.compile(g, CHIP, "search")
    assert len(drafts) > 2
    assert not any(alive)
