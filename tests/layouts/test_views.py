"""View steps, regions and transfers, against the per-element oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import oracle
from tilesim.layouts import Region, shared_blocks, unions
from tilesim.layouts.transfers import transfer

generators = st.integers(0, 2**32).map(np.random.default_rng)


def random_view(rng, layout, places):
    """One view step on a layout, and the same on an array."""
    rank, step = len(layout.shape), rng.integers(4)
    if step == 0:
        perm = rng.permutation(rank).tolist()
        return layout.transpose(perm), places.transpose(perm)
    if step == 1:
        dims = [axis for axis in range(rank) if rng.random() < 0.5]
        return layout.reverse(dims), np.flip(places, dims)
    if step == 2:
        shape = oracle.random_reshape(rng, layout.shape)
        return layout.reshape(shape), places.reshape(shape)
    index = oracle.random_slices(rng, layout.shape)
    return layout.slice(index), places[index]


def viewed_layout(rng, steps=4):
    layout = oracle.random_layout(rng, oracle.random_shape(rng, 9), int(rng.integers(1, 20)))
    places = oracle.addresses(layout)
    for _ in range(steps):
        layout, places = random_view(rng, layout, places)
    return layout, places


def random_region(rng, shape):
    other = oracle.random_reshape(rng, shape)
    part = Region.of(other, oracle.random_slices(rng, other))
    region = part.mapped(lambda boxes: boxes.reshape(shape))
    return region, mask_of(region)


def mask_of(region):
    mask = np.zeros(region.shape, int)
    for box in region.ranges():
        mask[np.ix_(*box)] += 1
    assert mask.max(initial=0) <= 1
    return mask.astype(bool)


@given(generators)
def test_view_steps_move_addresses_as_numpy_moves_values(rng):
    layout, places = viewed_layout(rng)
    assert np.array_equal(oracle.addresses(layout), places)
    assert np.array_equal(oracle.owners(layout), places // 10000)


@given(generators)
def test_each_step_has_an_inverse(rng):
    layout, places = viewed_layout(rng, steps=2)
    assert layout.reshape(oracle.random_reshape(rng, layout.shape)).reshape(layout.shape) == layout
    assert layout.broadcast((3, *layout.shape)).unbroadcast(layout.shape) == layout
    index = oracle.random_slices(rng, layout.shape)
    expected = np.full(layout.shape, -1)
    expected[index] = places[index]
    assert np.array_equal(
        oracle.addresses(layout.slice(index).unslice(index, layout.shape)), expected
    )


@given(generators)
def test_layouts_are_equal_only_when_all_addresses_are(rng):
    layout, places = viewed_layout(rng, steps=1)
    other = oracle.random_layout(rng, layout.shape, 2)
    assert (layout == other) == np.array_equal(places, oracle.addresses(other))


@given(generators)
def test_packing_keeps_tiles_and_leaves_no_holes(rng):
    layout, places = viewed_layout(rng)
    packed = oracle.addresses(layout.packed())
    assert np.array_equal(packed // 10000, places // 10000)
    for tile, count in enumerate(layout.tile_elements):
        assert sorted(packed[packed // 10000 == tile] % 10000) == list(range(count))


@given(generators)
def test_concat_keeps_addresses(rng):
    layout, places = viewed_layout(rng, steps=2)
    if layout.shape:
        axis = int(rng.integers(len(layout.shape)))
        parts = [
            (*[slice(None)] * axis, *oracle.random_slices(rng, layout.shape[axis:])[:1])
            for _ in range(3)
        ]
        joined = unions.concat([layout.slice(part) for part in parts], axis)
        assert np.array_equal(
            oracle.addresses(joined), np.concatenate([places[p] for p in parts], axis)
        )


@given(generators)
def test_region_algebra(rng):
    shape = oracle.random_shape(rng, 12)
    (a, in_a), (b, in_b) = random_region(rng, shape), random_region(rng, shape)
    assert np.array_equal(mask_of(a & b), in_a & in_b)
    assert np.array_equal(mask_of(a | b), in_a | in_b)
    assert np.array_equal(mask_of(a - b), in_a & ~in_b)


@pytest.mark.parametrize(("part", "flipped"), [(slice(1, 3), [(range(7, 9),)]), (slice(4, 4), [])])
def test_a_reversed_region_is_mirrored(part, flipped):
    assert Region.of((10,), [part]).mapped(lambda boxes: boxes.reverse([0])).ranges() == flipped


@given(generators)
def test_a_transfer_moves_each_element_once_to_its_new_address(rng):
    source, old = viewed_layout(rng, steps=3)
    target = oracle.random_layout(rng, source.shape, int(rng.integers(1, 20)))
    moves, pairs = transfer(source, target).moves, []
    for start in moves.starts[:-1]:
        depth, to_tile, to, _, from_tile, origin, _ = moves.records[start : start + 7]
        ends = np.array([[to_tile * 10000 + to, from_tile * 10000 + origin]])
        for count, *strides in moves.records[start + 7 :][: 3 * depth].reshape(-1, 3):
            ends = (ends[:, None] + np.outer(range(count), strides)).reshape(-1, 2)
        pairs += map(tuple, ends.tolist())
    assert sorted(pairs) == sorted(zip(oracle.addresses(target).flat, np.ravel(old)))


@given(generators)
def test_a_projection_keeps_on_each_tile_what_its_boxes_touch(rng):
    layout, places = viewed_layout(rng, steps=2)
    axes = tuple(axis for axis in range(len(layout.shape)) if rng.random() < 0.5)
    for tile, held in enumerate(shared_blocks.project(layout, axes)[0].intervals()):
        touched = np.flatnonzero((np.asarray(places) // 10000 == tile).any(axes))
        assert [i for begin, end in held for i in range(begin, end)] == touched.tolist()
