"""Layouts by rows, and partitions of graphs."""

import math

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle
from tilesim import layouts
from tilesim.workloads.splines import torus_mesh


@pytest.mark.parametrize("shape", [(40,), (40, 1), (40, 3, 2)])
def test_each_row_is_on_its_tile_in_ascending_order(shape):
    tiles = np.random.default_rng(0).integers(0, 5, 40, np.uint8)
    layout, width = layouts.by_rows(shape, tiles), math.prod(shape[1:])
    assert (oracle.owners(layout).reshape(40, width) == tiles[:, None]).all()
    held = [
        [(row * width, (row + 1) * width) for row in np.flatnonzero(tiles == t)] for t in range(5)
    ]
    assert layout == layouts.from_intervals(shape, held)


def test_consecutive_rows_are_one_box_and_an_empty_tensor_has_none():
    assert len(layouts.by_rows((6, 4), [2, 2, 2, 0, 0, 2]).rows) == 3
    assert layouts.by_rows((0, 4), []).elements == layouts.by_rows((2, 0), [0, 1]).elements == 0


def test_a_partition_finds_the_mesh_behind_shuffled_nodes():
    mesh, rng = torus_mesh(6 * 32 * 32, 2), np.random.default_rng(0)
    edges = rng.permutation(mesh.nodes)[np.stack([mesh.source, mesh.target])]
    layout = layouts.partitioned((mesh.nodes, 3), edges, 16)
    tiles = oracle.owners(layout)[:, 0]
    squares = np.arange(mesh.nodes) // 256 * 4 + np.arange(mesh.nodes) % 32 // 8
    by_squares = (squares[mesh.source] != squares[mesh.target]).sum()
    assert (tiles[edges[0]] != tiles[edges[1]]).sum() <= 1.25 * by_squares
    assert np.bincount(tiles).max() <= 66
    assert layouts.partitioned((mesh.nodes, 3), rng.permutation(edges[::-1], axis=1), 16) == layout


@pytest.mark.parametrize("tiles", [1, 7, 99, 300])
@pytest.mark.parametrize(
    "edges",
    [
        [[], []],
        [[3, 3, 3, 5], [4, 4, 4, 5]],
        [[0] * 99 + list(range(99)), list(range(1, 100)) * 2],
    ],
    ids=["none", "repeated and isolated", "hub"],
)
def test_any_graph_is_spread_evenly(edges, tiles):
    layout = layouts.partitioned((100, 2), edges, tiles)
    assert (layout.tiles, layout.elements) == (tiles, 200)
    assert layout.tile_elements.max() <= 2 * math.ceil(103 / tiles)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layouts.by_rows((), []), "no rows"),
        (lambda: layouts.by_rows((3, 2), [0, 1]), "one tile for each of the 3 rows"),
        (lambda: layouts.by_rows((2, 2), [0, -1]), r"tile_of_row holds -1 at \[1\]"),
        (lambda: layouts.by_rows((2, 2), [0, 2**40]), r"a tile must be in \[0, 65,536\)"),
        (lambda: layouts.by_rows((2, 2), [0.0, 1.0]), "integers, found float64"),
        (lambda: layouts.partitioned((4, 2), [[0, 1], [2, 4]], 2), r"edges holds 4 at \[1, 1\]"),
        (lambda: layouts.partitioned((4, 2), [[0, -1], [2, 3]], 2), r"holds -1 at \[0, 1\]"),
        (lambda: layouts.partitioned((4, 2), [[0, 1], [1, 2], [2, 3]], 2), r"shape \(3, 2\)"),
        (lambda: layouts.partitioned((4, 2), [[0, 1], [1]], 2), "edges .* differ in length"),
        (lambda: layouts.partitioned((4, 2), None, 2), "edges must be an array of integers"),
        (lambda: layouts.partitioned((4, 2), [[0], [1]], 0), "number of tiles must be at least 1"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ts.Error, match=message):
        make()


def test_a_tile_that_the_target_lacks_is_refused_by_name():
    g = ts.Graph()
    g.output("y", g.input("x", (2, 2), "float32", layouts.by_rows((2, 2), [0, 8])))
    with pytest.raises(ts.Error, match=r"'x'.* tile 8, but the target has tiles 0 to 7"):
        ts.compile(g, ts.Target.named("mk2", tiles=8))
