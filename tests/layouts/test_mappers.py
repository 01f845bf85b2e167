"""The linear rule, the blocked and interval mappers, and what they refuse."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilesim as ts
from tests.support import oracle
from tilesim import layouts

generators = st.integers(0, 2**32).map(np.random.default_rng)


def ends_of(layout):
    return [end for held in layout.intervals() for _, end in held]


@pytest.mark.parametrize(
    ("size", "grain", "least", "tiles", "used", "ends"),
    [
        (128, 2, 32, 8, 4, [32, 64, 96, 128]),
        (1001, 4, 64, 6, 6, [164, 332, 500, 668, 836, 1001]),
        (70, 2, 32, 1472, 2, [34, 70]),
        (210, 6, 36, 4, 4, [48, 102, 156, 210]),
        (150528, 12, 72, 1472, 1394, [96, 204, 312, 420]),
    ],
)
def test_linear_ends_are_those_of_poplibs(size, grain, least, tiles, used, ends):
    found = ends_of(layouts.linear((size,), tiles, grain, least))
    assert (len(found), found[: len(ends)], found[-1]) == (used, ends, size)


@given(generators, st.integers(1, 40), st.integers(1, 9), st.integers(1, 50))
def test_linear_follows_its_formula_in_any_shape(rng, tiles, grain, least):
    shape = oracle.random_shape(rng, empty=0)
    size = math.prod(shape)
    grains = math.ceil(size / grain)
    most = max(1, grains // math.ceil(least / grain))
    used = math.ceil(grains / max(math.ceil(grains / tiles), math.ceil(grains / most)))
    edges = [min(size, k * grains // used * grain) for k in range(used + 1)]
    expected = [k * 10000 + i for k in range(used) for i in range(edges[k + 1] - edges[k])]
    assert oracle.addresses(layouts.linear(shape, tiles, grain, least)).ravel().tolist() == expected


@given(generators)
def test_blocked_deals_a_grid_in_c_order(rng):
    shape = oracle.random_shape(rng)
    splits = rng.integers(1, 5, len(shape)).tolist()
    expected = np.full(shape, -1)
    for tile, block in enumerate(np.ndindex(*splits)):
        box = [np.array_split(np.arange(n), k)[i] for n, k, i in zip(shape, splits, block)]
        sizes = [len(part) for part in box]
        expected[np.ix_(*box)] = tile * 10000 + np.arange(math.prod(sizes)).reshape(sizes)
    assert np.array_equal(oracle.addresses(layouts.blocked(shape, splits)), expected)


@given(generators)
def test_intervals_are_stored_in_the_order_given(rng):
    shape = oracle.random_shape(rng)
    intervals = oracle.random_intervals(rng, math.prod(shape), 4)
    expected = np.full(math.prod(shape), -1)
    for tile, held in enumerate(intervals):
        elements = [i for begin, end in held for i in range(begin, end)]
        expected[elements] = tile * 10000 + np.arange(len(elements))
    layout = layouts.from_intervals(shape, intervals)
    assert np.array_equal(oracle.addresses(layout).ravel(), expected)


def test_intervals_come_back_sorted_and_merged():
    layout = layouts.from_intervals((2, 5), [[(8, 10), (2, 4), (0, 2)], [], [(4, 8), (3, 3)]])
    assert layout.intervals() == [[(0, 4), (8, 10)], [], [(4, 8)]]


def test_scalars_and_empty_tensors():
    assert layouts.linear((), 2).intervals() == [[(0, 1)], []]
    assert layouts.blocked((), ()).intervals() == [[(0, 1)]]
    assert layouts.linear((3, 0), 2).intervals() == [[], []]
    assert layouts.from_intervals((0,), [[], []]).intervals() == [[], []]


def test_rotation_wraps_round():
    rotated = layouts.linear((6,), 4, grain=2).rotated(3)
    assert rotated.intervals() == [[(2, 4)], [(4, 6)], [], [(0, 2)]]


def test_a_huge_transposed_layout_stays_a_small_table():
    layout = layouts.linear((4096, 4096, 4096, 3), 1472).transpose((0, 3, 1, 2)).reverse([3])
    assert layout.elements == 3 * 4096**3
    assert len(layout.rows) <= 7 * 1472  # a run of a rank-4 tensor is at most seven boxes


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layouts.from_intervals((6,), [[(0, 2)], [(3, 6)]]), "gap.* 2 to 2"),
        (lambda: layouts.from_intervals((6,), [[(0, 5)]]), "gap.* 5 to 5"),
        (lambda: layouts.from_intervals((6,), [[(0, 4)], [(3, 6)]]), "overlap.*element 3"),
        (lambda: layouts.from_intervals((6,), [[(0, 7)]]), r"\(0, 7\) on tile 0"),
        (lambda: layouts.from_intervals((6,), [[(4, 2)]]), r"\(4, 2\) on tile 0"),
        (lambda: layouts.from_intervals((6,), [(0, 6)]), "pairs for each tile"),
        (lambda: layouts.from_intervals((6,), [[(0, 6.0)]]), "whole number"),
        (lambda: layouts.linear((6,), 0), "tiles must be at least 1"),
        (lambda: layouts.linear((6,), 65_537), "at most 65,536"),
        (lambda: layouts.linear((6,), 2, grain=0), "grain must be at least 1"),
        (lambda: layouts.linear((-1,), 2), "at least 0, found -1"),
        (lambda: layouts.linear((1,) * 17, 2), "rank 17; the limit is 16"),
        (lambda: layouts.linear((2**20, 2**20, 2), 2), r"2\^40"),
        (lambda: layouts.blocked((4, 4), (2,)), "one count for each axis"),
        (lambda: layouts.blocked((4, 4), (2, 0)), "at least 1"),
        (lambda: layouts.blocked((400, 400), (400, 400)), "at most 65,536"),
        (lambda: layouts.linear((4, 4), 2).transpose((0, 0)), "not a permutation"),
        (lambda: layouts.linear((4, 4), 2).reverse([2]), "out of range"),
        (lambda: layouts.linear((4, 4), 2).reshape((5, 3)), "number of elements"),
        (lambda: layouts.linear((4, 4), 2).broadcast((4, 8)), "does not broadcast"),
        (lambda: layouts.linear((4, 4), 2).slice(0), "slice"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ts.Error, match=message):
        make()
