"""Build one layout from several."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilesim.layouts import memory_order
from tilesim.layouts.layout import Layout
from tilesim.layouts.table import require_few_boxes


def union(parts: Sequence[Layout]) -> Layout:
    """Disjoint parts of one tensor, each staying at its address."""
    parts = [part for part in parts if len(part.rows)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    require_few_boxes(sum(len(part.rows) for part in parts))
    rows = memory_order.join(np.concatenate([part.rows for part in parts]))
    return Layout(parts[0].shape, rows, max(part.tiles for part in parts))


def concat(parts: Sequence[Layout], axis: int) -> Layout:
    """The parts side by side along `axis`, each staying at its address."""
    require_few_boxes(sum(len(part.rows) for part in parts))
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    placed, start = [], 0
    for part in parts:
        end = start + part.shape[axis]
        placed.append(part.unslice([slice(None)] * axis + [range(start, end)], shape))
        start = end
    return union(placed)


def stacked(parts: Sequence[Layout]) -> tuple[Layout, list[Layout]]:
    """Disjoint parts of one tensor in one fresh buffer, in turn: the whole, and each part."""
    used = np.zeros(parts[0].tiles, np.int64)
    placed = []
    for part in parts:
        placed.append(part.packed().shifted(used) if used.any() else part.packed())
        used += part.tile_elements
    if len(placed) == 1:
        return placed[0], placed
    rows = memory_order.in_memory_order(np.concatenate([part.rows for part in placed]))
    return Layout(parts[0].shape, rows, parts[0].tiles, dense=True), placed
