"""A default plan must fit where the tensors themselves would leave nine tenths of a tile free."""

import os

import pytest

import tilesim as ts
from tests.support.random_shapes import FAMILIES, random_op

TILE_BYTES = ts.Target.named("mk2").bytes_per_tile
SEEDS = range(int(os.environ.get("TILESIM_EXAMPLES", "4")))
# Each of these once piled a tensor on a few tiles.
KNOWN = {
    "convolution": [34],
    "gathers": [5],
    "integer_matmul": [82],
    "pools": [42],
    "resize": [10],
    "small_kernels": [153],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_an_op_with_a_low_floor_fits(family):
    seeds = (*SEEDS, *KNOWN.get(family, ()))
    profiles = ((seed, ts.compile(random_op(family, seed)).profile) for seed in seeds)
    fits = {seed: p.fits for seed, p in profiles if p.floors.max_tile_bytes < TILE_BYTES / 10}
    assert fits
    assert [seed for seed in fits if not fits[seed]] == []
