"""The per-element model of a layout, against which the tables of boxes are checked."""

import itertools
import math

import numpy as np

from tilesim import layouts


def owners(layout):
    """The tile of each element, or -1, read through the public `intervals`."""
    tiles = np.full(math.prod(layout.shape), -1)
    for tile, held in enumerate(layout.intervals()):
        for begin, end in held:
            assert (tiles[begin:end] == -1).all(), "an element is on two tiles"
            tiles[begin:end] = tile
    return tiles.reshape(layout.shape)


def addresses(layout):
    """`tile * 10000 + offset` for each element, or -1, by walking every box."""
    places = np.full(layout.shape, -1)
    for *axes, (tile, offset, _, _) in layout.rows.tolist():
        for steps in itertools.product(*(range(count) for _, count, _, _ in axes)):
            index = tuple(start + i * step for i, (start, _, step, _) in zip(steps, axes))
            assert places[index] == -1, "an element is in two boxes"
            places[index] = tile * 10000 + offset + sum(i * a[3] for i, a in zip(steps, axes))
    return places


def random_intervals(rng, size, tiles):
    cuts = sorted({0, size, *rng.integers(0, size + 1, rng.integers(0, 9)).tolist()})
    runs = list(itertools.pairwise(cuts))
    intervals = [[] for _ in range(tiles)]
    for position in rng.permutation(len(runs)):
        intervals[rng.integers(tiles)].append(runs[position])
    return intervals


def random_layout(rng, shape, tiles):
    """A layout of any family, often seen through a transpose and a reverse."""
    perm = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    stored = tuple(shape[axis] for axis in perm)
    family = rng.integers(3)
    if family == 0:
        layout = layouts.linear(stored, tiles, grain=int(rng.integers(1, 7)))
    elif family == 1:
        splits = []
        for _ in stored:
            splits.append(int(rng.integers(1, min(4, tiles // math.prod(splits)) + 1)))
        layout = layouts.blocked(stored, splits)
    else:
        layout = layouts.from_intervals(stored, random_intervals(rng, math.prod(stored), tiles))
    flips = [axis for axis in range(len(shape)) if rng.random() < 0.2]
    return layout.transpose(np.argsort(perm).tolist()).reverse(flips)


def random_shape(rng, most=7, empty=0.03):
    rank = rng.choice(5, p=[0.04, 0.16, 0.35, 0.3, 0.15])
    return tuple(0 if rng.random() < empty else int(rng.integers(1, most + 1)) for _ in range(rank))


def random_reshape(rng, shape):
    size = math.prod(shape)
    if not size:
        return (int(rng.integers(1, 4)), 0)
    sizes = []
    for _ in range(rng.integers(0, 4)):
        sizes.append(int(rng.choice([d for d in range(1, size + 1) if size % d == 0])))
        size //= sizes[-1]
    return (*sizes, size)


def random_slices(rng, shape):
    def part(size):
        if rng.random() < 0.35:
            return slice(None)
        low, high = sorted(rng.integers(0, size + 1, 2).tolist())
        high += rng.random() < 0.9
        step = int(rng.choice([1, 1, 1, 2, 3, -1, -2]))
        return slice(low, high, step) if step > 0 else slice(high, low - 1 if low else None, step)

    return tuple(part(size) for size in shape)
