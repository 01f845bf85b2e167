"""From what tiles need of a tensor, which may overlap in any way, to a layout for it."""

from __future__ import annotations

import math

import numpy as np

from tilesim.layouts.layout import Layout
from tilesim.layouts.region import Region
from tilesim.layouts.shared_blocks import stored_once
from tilesim.layouts.unions import stacked

# Blocks that overlap only in part are cut one at a time, so there may not be many.
MOST_CLAIMS = 64


def each_once(needed: Layout, itemsize: int) -> Layout | None:
    """Each element on one of the tiles that need it. None if no such layout is found."""
    layout, size = stored_once(needed, itemsize), math.prod(needed.shape)
    if layout.elements == size and len(layout.tree.pairs(layout.rows)) == len(layout.rows):
        return layout
    rest, parts = Region.of(needed.shape), []
    for row in np.argsort(-layout.row_elements, kind="stable")[:MOST_CLAIMS]:
        part = Layout(layout.shape, layout.rows[row : row + 1], layout.tiles).within(rest.boxes)
        if part.elements:
            parts.append(part)
            rest -= Region(part)
        if not rest.size:
            return stacked(parts)[0]
    return None
