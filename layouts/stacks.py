"""Stacks in which every entry lies alike, so that a loop can take any of them with one step."""

from __future__ import annotations

import numpy as np

from tilesim.layouts.layout import Layout
from tilesim.layouts.table import COUNT, STRIDE, blank


def repeated(entry: Layout, count: int) -> Layout:
    """A new first axis of `count`. Each tile holds its part of one entry after another."""
    entry = entry.packed()
    axis = blank(len(entry.rows), 1)[:, :1]
    axis[:, 0, COUNT] = count
    if count > 1:
        axis[:, 0, STRIDE] = entry.tile_elements[entry.row_tiles]
    rows = np.concatenate([axis, entry.rows], axis=1)
    return Layout((count, *entry.shape), rows, entry.tiles, dense=True)
