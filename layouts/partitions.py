"""Place a graph's nodes on tiles so that few edges cross between tiles, with METIS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.layouts.layout import Layout
from tilesim.layouts.rows import RowList, in_order, levelled, shape_with_rows, whole_numbers

# No tile gets more than this many times the mean number of nodes, rounded up.
NODE_SLACK = 1.03


def partitioned(shape: Sequence[int], edges: Any, tiles: int) -> Layout:
    """Whole rows, evenly over the tiles, placed so that few of the `[2, E]` edges cross tiles."""
    sizes, count = shape_with_rows(shape, "partitioned"), limits.tile_count(tiles)
    ends = whole_numbers(edges, "partitioned: edges", sizes[0], f"a row of {sizes}")
    if ends.ndim != 2 or len(ends) != 2:
        raise Error(
            f"partitioned: edges has shape {ends.shape};"
            " it must be (2, E): a row of sources, and a row of targets"
        )
    return RowList.of(partition(sizes[0], ends[0], ends[1], count)).layout(sizes, count)


def partition(nodes: int, sources: Ints, targets: Ints, tiles: int) -> Ints:
    """A tile for each node. The order and the direction of the edges make no difference."""
    joins = sources != targets
    if nodes <= tiles or tiles == 1 or not joins.any():
        return in_order(nodes, tiles)
    try:
        import pymetis
    except ImportError:
        raise Error("to partition a graph, install the package pymetis") from None

    # METIS takes each edge in both directions, with no loop, and with a weight for repeats.
    one, other = sources[joins], targets[joins]
    pairs = np.concatenate([one * nodes + other, other * nodes + one])
    pairs, repeats = np.unique(pairs, return_counts=True)
    starts = np.searchsorted(pairs, np.arange(nodes + 1) * nodes)
    # Bisection cuts fewer edges than the k-way method where a part has only a few nodes.
    found = pymetis.part_graph(
        tiles,
        pymetis.CSRAdjacency(starts, pairs % nodes),
        eweights=repeats,
        recursive=True,
        options=pymetis.Options(seed=0),
    )
    return levelled(np.asarray(found.vertex_part, np.int64), tiles, NODE_SLACK)
