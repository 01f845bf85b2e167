"""Which layout each rule gives a free tensor, and how `explain` accounts for it."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilesim as ts
from tests.support import oracle
from tests.support.running import run_on_garbage
from tilesim import layouts, ops
from tilesim.extend import Op, Role, Spec

TILES = 8
CHIP = ts.Target.named("mk2", tiles=TILES)
SHAPE = (12, 16)
ROWS, COLUMNS, GRID = (layouts.blocked(SHAPE, splits) for splits in ((6, 1), (1, 8), (2, 2)))


@dataclass(frozen=True)
class Wants(Op):
    """A creator of any layout, which it copies its input into."""

    layout: layouts.Layout
    priority: int = 0

    def infer(self, x):
        return Spec(x.shape, x.dtype)

    def role(self, index, site):
        return Role(creates=True, priority=self.priority)

    def wish(self, index, site, known):
        return self.layout

    def lower(self, b, x):
        return b.copy(x, self.layout)


def planned(*outputs, strategy="unwind"):
    g = outputs[0].graph
    for tensor in outputs:
        g.output(f"out{len(g.outputs)}", tensor)
    return ts.compile(g, CHIP, strategy)


def matrices(*names):
    g = ts.Graph()
    return [g.input(name, SHAPE, "float32") for name in names]


def default_counts(size):
    """The default mapping of four-byte elements: grains of 8 bytes, and 128 bytes a tile."""
    return layouts.linear((size,), TILES, grain=2, least=32).tile_elements


def random_step(rng, x, ids):
    """One unwinding op, and the same on the elements' numbers. Other elements are -1."""
    step, axis = rng.integers(8 if x.ndim else 5), int(rng.integers(max(x.ndim, 1)))
    if step == 0:
        perm = rng.permutation(x.ndim).tolist()
        return ops.transpose(x, perm), ids.transpose(perm)
    if step == 1:
        dims = [axis for axis in range(x.ndim) if rng.random() < 0.5]
        return ops.reverse(x, dims), np.flip(ids, dims)
    if step == 2:
        shape = oracle.random_reshape(rng, x.shape)
        return ops.reshape(x, shape), ids.reshape(shape)
    if step == 3:
        index = oracle.random_slices(rng, x.shape)
        return x[index], np.asarray(ids[index])
    if step == 4:
        return ops.remap(x), ids
    if step == 5:
        widths = [(1, 2) if each == axis else (0, 0) for each in range(x.ndim)]
        return ops.pad(x, widths, constant_values=-1), np.pad(ids, widths, constant_values=-1)
    if step == 6:
        others = np.full(x.shape, -1, np.int32)
        return ops.concat([others, x], axis), np.concatenate([others, ids], axis)
    cut = [int(rng.integers(x.shape[axis] + 1))]
    swapped = ops.concat(ops.split(x, cut, axis)[::-1], axis)
    return swapped, np.concatenate(np.split(ids, cut, axis)[::-1], axis)


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_creators_claim_elements_in_the_order_of_their_rank(rng):
    g, shape = ts.Graph(), oracle.random_shape(rng, 9, empty=0)
    x = g.input("x", shape, "int32")
    numbers = np.arange(x.size, dtype=np.int32).reshape(shape)
    reached, creators = [(x, numbers)], []
    for order in range(rng.integers(1, 6)):
        view, ids = reached[rng.integers(len(reached))]
        if rng.random() < 0.6:
            index = oracle.random_slices(rng, view.shape)
            view, ids = view[index], np.asarray(ids[index])
        for _ in range(rng.integers(4)):
            reached.append(random_step(rng, view, ids))
            view, ids = reached[-1]
        layout, priority = oracle.random_layout(rng, view.shape, TILES), int(rng.random() < 0.25)
        g.output(f"out{order}", Wants(layout, priority)(view))
        creators.append(((-priority, -(ids >= 0).sum(), order), ids, oracle.owners(layout)))
    expected = np.full(x.size, -1)
    for _, ids, tiles in sorted(creators, reverse=True):  # the best writes last
        expected[ids[ids >= 0]] = tiles[ids >= 0]
    plan = ts.compile(g, CHIP)
    found, claimed = oracle.owners(plan.layout("x")).ravel(), expected >= 0
    assert np.array_equal(found[claimed], expected[claimed])
    rest = np.bincount(found[~claimed], minlength=TILES)
    assert np.array_equal(rest, default_counts(int((~claimed).sum())))
    results = run_on_garbage(plan, {"x": numbers})
    for (*_, order), ids, _ in creators:
        assert np.array_equal(results[f"out{order}"], ids)


def test_default_mappings_start_where_the_last_one_ended():
    g = ts.Graph()
    tensors = [
        g.input("a", (96,), "float32"),
        g.input("pinned", SHAPE, "float32", ROWS),
        g.constant("b", np.zeros(512, np.uint8)),
        Wants(GRID)(g.input("created", SHAPE, "float32")),
        g.input("c", (70,), "float32"),
        g.input("d", (), "int64"),
    ]
    plan = planned(*tensors[::-1])
    assert plan.layout("a").intervals() == [[(0, 32)], [(32, 64)], [(64, 96)], *[[]] * 5]
    assert oracle.owners(plan.layout("b")).tolist() == np.repeat([3, 4, 5, 6], 128).tolist()
    assert plan.layout("c").intervals() == [[(34, 70)], *[[]] * 6, [(0, 34)]]
    assert oracle.owners(plan.layout("d")) == 1
    assert "default linear mapping, from tile 7" in plan.explain("c")


@pytest.mark.parametrize(
    ("strategy", "created"), [("linear", []), ("direct", ["near"]), ("unwind", ["near", "far"])]
)
def test_how_far_each_rule_looks(strategy, created):
    near, far = matrices("near", "far")
    plan = planned(Wants(GRID)(near), Wants(GRID)(ops.reverse(far, [0])), strategy=strategy)
    wished = {"near": GRID, "far": GRID.reverse([0])}
    assert [name for name in wished if plan.layout(name) == wished[name]] == created
    assert (plan.profile.exchange_bytes == 0) == (strategy == "unwind")


@pytest.mark.parametrize("strategy", ["linear", "direct", "unwind", "search", "search-memory"])
def test_a_pinned_layout_wins(strategy):
    x = ts.Graph().input("x", SHAPE, "float32", COLUMNS)
    plan = planned(Wants(ROWS, priority=9)(x), strategy=strategy)
    assert plan.layout(x) == COLUMNS
    assert "pinned" in plan.explain(x)


@pytest.mark.parametrize(
    ("op", "unwinds"),
    [
        (lambda x: ops.cast(x, "int8"), True),
        (ops.relu, True),
        (lambda x: x * 2, True),
        (lambda x: ops.broadcast_to(x, (1, *SHAPE))[0], True),
        (lambda x: ops.sum(x, ()), False),
        (lambda x: ops.max_pool(x[None], 1)[0], False),
    ],
)
def test_roles(op, unwinds):
    (x,) = matrices("x")
    assert (planned(Wants(COLUMNS)(op(x))).layout(x) == COLUMNS) == unwinds


@pytest.mark.parametrize(
    ("first", "second", "winner", "why"),
    [
        (Wants(ROWS), Wants(COLUMNS), ROWS, "later in the schedule"),
        (Wants(ROWS), Wants(COLUMNS, priority=1), COLUMNS, "lower priority"),
        (lambda x: Wants(ROWS.slice([slice(9)]))(x[:9]), Wants(GRID), GRID, "144 against 192"),
    ],
)
def test_explain_says_why_a_rival_lost(first, second, winner, why):
    (x,) = matrices("x")
    plan = planned(first(x), second(x))
    assert plan.layout(x) == winner
    assert any("Rival" in line and why in line for line in plan.explain(x).splitlines())


@pytest.mark.parametrize(
    "op", [lambda x: ops.gather(x, [1, 2, 7]), lambda x: ops.scatter_add(x, [0] * 12, 3)]
)
def test_gather_and_scatter_outrank_earlier_creators(op):
    (x,), (alone,) = matrices("x"), matrices("x")
    odd = layouts.linear(SHAPE, 7).rotated(3)
    assert planned(Wants(odd)(x), op(x)).layout(x) == planned(op(alone)).layout(alone) != odd


def test_explain_names_the_creator_its_path_and_the_copies():
    (x,) = matrices("x")
    g = x.graph
    flipped = g.rename(ops.reverse(g.rename(ops.transpose(x), "turned"), [0]), "flipped")
    winner = g.rename(Wants(ROWS.transpose())(flipped), "winner")
    plan = planned(winner, g.rename(Wants(COLUMNS)(x), "loser"))
    moved = 4 * (oracle.owners(ROWS) != oracle.owners(COLUMNS)).sum()
    text = plan.explain("x")
    assert "'x': float32 (12, 16) on 6 of 8 tiles, at most 128 B" in text
    assert "created by wants 'winner'" in text
    assert "reverse 'flipped' -> transpose 'turned'" in text
    assert "Rival wants 'loser'" in text
    assert f"'x' for wants 'loser': {moved} B exchanged" in text
    assert text in plan.explain()
    assert "follows 'turned'" in plan.explain(flipped)


def test_explain_gives_each_share_of_a_composed_layout():
    (x,) = matrices("x")
    top, left = (
        Wants(layouts.linear((8, 16), 2))(x[:8]),
        Wants(layouts.linear((12, 4), 3))(x[:, :4]),
    )
    text = planned(top, left).explain(x)
    assert "128 of its elements is created by wants 'wants:1'" in text
    assert "16 of its elements is created by wants 'wants:2'" in text
    assert "other 48 elements get the default linear mapping" in text


@pytest.mark.parametrize("strategy", ["direct", "unwind"])
def test_a_creator_waits_for_a_tensor_that_is_made_later(strategy):
    x, y = matrices("x", "y")
    plan = planned(x + ops.transpose(Wants(GRID.transpose())(ops.transpose(y))), strategy=strategy)
    assert plan.layout(x) == GRID
    assert "like 'transpose:2'" in plan.explain(x)


def test_a_cycle_is_broken_by_a_creator_that_waits_on_nothing():
    x, y, z = matrices("x", "y", "z")
    plan = planned(x + y, y + z, Wants(GRID)(y))
    assert plan.layout(x) == plan.layout(y) == plan.layout(z) == GRID
    assert "cycle" in plan.explain(y)


def test_a_cycle_with_no_way_out_gets_the_default_mapping():
    x, y = matrices("x", "y")
    plan = planned(x + ops.reverse(y, [0]))
    assert plan.layout(x) == layouts.linear(SHAPE, TILES, grain=2, least=32)
    assert plan.layout(y) == plan.layout(x).reverse([0])
    assert plan.profile.exchange_bytes == 0


def test_a_tensor_does_not_wait_for_its_own_view():
    (x,) = matrices("x")
    assert planned(Wants(GRID)(x + ops.reverse(x, [1]))).layout(x) in (GRID, GRID.reverse([1]))


def test_a_chain_of_5000_views():
    (x,) = matrices("x")
    view, ids = x, np.arange(x.size).reshape(SHAPE)
    for _ in range(2500):
        view, ids = ops.reverse(ops.transpose(view), [0]), ids.T[::-1]
    plan = planned(Wants(GRID)(view))
    assert np.array_equal(oracle.addresses(plan.layout(x)).ravel()[ids], oracle.addresses(GRID))
    assert "4,992 more ops" in plan.explain(x)


def test_a_chain_of_1000_diamonds():
    (x,) = matrices("x")
    view = x
    for _ in range(1000):
        view = ops.concat([view[5:], view[:5]])
    plan = planned(Wants(GRID)(view))
    assert np.array_equal(np.roll(oracle.owners(plan.layout(x)), -5000, 0), oracle.owners(GRID))
    assert plan.profile.exchange_bytes == 0
