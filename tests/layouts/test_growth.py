"""Views that could fall apart stay in few boxes, or are refused. Nothing here is timed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilesim as ts
from tests.support import oracle
from tilesim import layouts, ops
from tilesim.layouts import Region, differences, overlap, table, unions


def shifted(x, pad, reshape):
    """Conformer's relative shift."""
    heads, rows, columns = x.shape
    padded = pad(x, ((0, 0), (0, 0), (1, 0)))
    return reshape(reshape(padded, (heads, columns + 1, rows))[:, 1:], x.shape)


@pytest.mark.parametrize("through_flat", [False, True])
@pytest.mark.parametrize("flips", [[], [0], [1]])
def test_a_tall_block_keeps_its_lines_at_another_width(through_flat, flips):
    layout = layouts.blocked((60, 61), (2, 6)).reverse(flips)
    places = oracle.addresses(layout)
    if through_flat:
        layout = layout.reshape([60 * 61])
    layout = layout.reshape((61, 60))
    assert np.array_equal(oracle.addresses(layout), places.reshape(61, 60))
    lines_of_blocks, new_line_ends = 60 * 6, 60
    assert len(layout.rows) <= lines_of_blocks + new_line_ends


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_blocks_reshaped_to_any_width_keep_their_addresses(rng):
    rows, columns = rng.integers(8, 30, 2).tolist()
    layout = oracle.random_layout(rng, (2, rows, columns), 16)
    expected = oracle.addresses(layout).reshape(2, columns, rows)
    assert np.array_equal(oracle.addresses(layout.reshape(expected.shape)), expected)


@pytest.mark.parametrize("columns", [48, 95])
def test_the_relative_shift_of_blocks_matches_numpy(columns):
    data = np.random.default_rng(0).random((2, 48, columns), np.float32)
    g = ts.Graph()
    x = g.input("x", data.shape, "float32", layout=layouts.blocked(data.shape, (2, 1, 8)))
    g.output("y", ops.remap(shifted(x, ops.pad, ops.reshape)))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=16))
    assert np.array_equal(plan.run({"x": data})["y"], shifted(data, np.pad, np.reshape))


def test_a_reshape_into_single_elements_is_refused():
    g = ts.Graph()
    x = g.input("x", (100_000, 100_001), "float32")
    g.output("y", x + ops.reshape(ops.transpose(x), x.shape))
    with pytest.raises(ts.Error, match=r"reshape.*more boxes than the limit"):
        ts.compile(g)


def test_too_many_intervals_are_refused():
    evens = Region.of((2**20, 2**20), [slice(None), slice(None, None, 2)]).boxes
    with pytest.raises(ts.Error, match="more boxes than the limit"):
        evens.intervals()


def test_a_concat_of_too_many_boxes_is_refused():
    part = layouts.linear((2**16,), 2**16)
    with pytest.raises(ts.Error, match="more boxes than the limit"):
        unions.concat([part] * 257, 0)


@pytest.mark.parametrize("parts", [2**30, range(2**30)])
def test_a_split_into_too_many_parts_is_refused(parts):
    with pytest.raises(ts.Error, match=r"split: .* 65,536"):
        ops.split(ts.Graph().input("x", (2**30,), "float32"), parts)


@pytest.mark.parametrize(
    "steps", [(6, 10), (1009, 1013), (3 * 2**17, 2**19 + 2), (2**24 + 1, 2**24), (2**30, 7)]
)
def test_long_steps_meet_where_their_multiples_do(steps):
    size = min(2**40, max(steps) * 2**20)
    meeting = size // 3
    mine, theirs = (range(meeting % step, size, step) for step in steps)
    shared = Region.of((size,), [mine]) & Region.of((size,), [theirs])
    period = int(np.lcm(*steps))
    assert shared.ranges() == [(range(meeting % period, size, period),)]


def test_boxes_of_one_step_are_matched_without_trying_all_pairs(monkeypatch):
    monkeypatch.setattr(overlap, "MOST_MISSES", 0)
    layout = layouts.blocked((3000, 2000), (1, 2000)).reshape([3000 * 2000])
    assert layout.tree.pairs(layout.rows).tolist() == [[row, row] for row in range(2000)]


def test_a_search_that_meets_too_little_gives_up(monkeypatch):
    monkeypatch.setattr(overlap, "MOST_MISSES", 0)
    even, odd = (table.blank(1000, 1) for _ in range(2))
    even[:, 0] = [(2 * i, 1000, 2000, 0) for i in range(1000)]
    odd[:, 0] = [(2 * i + 1, 1000, 2002, 0) for i in range(1000)]
    with pytest.raises(ts.Error, match="interleave too finely"):
        overlap.BoxTree(even).pairs(odd)


@pytest.mark.parametrize("step", [2, 7, 39, 41, 42])
@pytest.mark.parametrize("in_turn", [0, 10_000])
def test_a_region_less_many_boxes(monkeypatch, step, in_turn):
    monkeypatch.setattr(differences, "MOST_CUTTERS_IN_TURN", in_turn)
    holes = Region.of((1600,), [slice(3, None, step)]).mapped(lambda b: b.reshape((40, 40)))
    held = np.zeros((40, 40), int)
    for box in (Region.of((40, 40)) - holes).ranges():
        held[np.ix_(*box)] += 1
    expected = np.ones(1600, int)
    expected[3::step] = 0
    assert np.array_equal(held.ravel(), expected)
