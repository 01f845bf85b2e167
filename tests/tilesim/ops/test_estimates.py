"""Listing the ways to split an op, and choosing among them."""

import itertools
import math

import numpy as np
import pytest

import tilesim as ts
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.ops.estimates import Estimates, Room
from tilesim.ops.grid import Axis, Splits


@pytest.mark.parametrize("seed", range(10))
def test_splits_are_every_product_of_choices_that_the_tiles_allow(seed):
    rng = np.random.default_rng(seed)
    axes = {name: Axis(int(rng.integers(1, 40)), int(rng.integers(1, 4))) for name in "abc"}
    tiles = int(rng.integers(1, 100))
    choices = [axis.choices(tiles, name == "b").tolist() for name, axis in axes.items()]
    expected = [list(way) for way in itertools.product(*choices) if math.prod(way) <= tiles]
    splits = Splits(axes, tiles, even="b")
    assert [splits.way(number) for number in range(len(splits.used))] == expected
    assert splits.used.tolist() == [math.prod(way) for way in expected]
    for name, axis in axes.items():
        longest = [np.diff(axis.edges(parts)).max() for parts in splits.parts[name]]
        assert (splits.block[name] >= longest).all()
        assert (splits.block[name] < np.add(longest, axis.grain)).all()


@pytest.mark.parametrize("seed", range(30))
def test_the_unbeaten_ways_have_the_best_under_every_limit(seed):
    rng, target = np.random.default_rng(seed), ts.Target.named("mk2")
    memory = 1000.0 * rng.integers(1, 15, 60)  # with many ties
    cycles = 100 + rng.integers(0, 8, 60) + 40_000 // memory
    for limit in np.unique(memory):
        every = Estimates(cycles, cycles, memory, Room(target, limit / target.bytes_per_tile, 0))
        kept = every.unbeaten()
        few = every.only(kept)
        fastest = min((way for way in range(60) if memory[way] <= limit), key=cycles.__getitem__)
        assert kept[few.within(limit).argmin()] == fastest
        assert kept[few.best()] == every.best()
    assert len(kept) < 30


def test_whole_floats_divide_as_integers_do():
    sizes = [0, 1, 5, 6, 7, 3 * 2**50 - 1, 3 * 2**50, 3 * 2**50 + 1]
    for divisor in (1, 3, 6, 16, 1472):
        expected = [(size + divisor - 1) // divisor for size in sizes]
        assert ceil_div(np.array(sizes, float), divisor).tolist() == expected
