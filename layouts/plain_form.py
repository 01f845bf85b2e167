"""A layout as plain values, for files."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.layouts.layout import Layout
from tilesim.layouts.mappers import checked_layout
from tilesim.layouts.table import COUNT, HOME, SOURCE, START, STEP, STRIDE, TILE

_ENTRY = np.dtype("<i8")


def encode_layout(layout: Layout) -> dict[str, Any]:
    boxes = zlib.compress(layout.rows.astype(_ENTRY).tobytes())
    return {"tiles": layout.tiles, "boxes": base64.b64encode(boxes).decode()}


def decode_layout(entry: Mapping[str, Any], shape: Shape, what: str) -> Layout:
    """Checked in full, because the vertices trust a layout's addresses."""
    most = limits.MAX_BOXES * (len(shape) + 1) * 4 * _ENTRY.itemsize
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(entry["boxes"]), most)
    except zlib.error as cause:
        raise Error(f"{what} is damaged: {cause}") from None
    rows = np.frombuffer(data, _ENTRY).astype(np.int64).reshape(-1, len(shape) + 1, 4)
    tiles, homes = limits.tile_count(entry["tiles"]), rows[:, HOME]
    start, count, step, stride = (1.0 * rows[:, :HOME, at] for at in (START, COUNT, STEP, STRIDE))
    inside = (start >= 0) & (count > 0) & (step > 0) & (start + (count - 1) * step < shape)
    housed = (homes[:, TILE] >= 0) & (homes[:, TILE] < tiles) & (homes[:, SOURCE] == 0)
    if not (inside.all() and housed.all() and (abs(stride) * count <= limits.MAX_ELEMENTS).all()):
        raise Error(f"{what} has boxes outside the shape {shape} or its {tiles} tiles")
    loose = Layout(shape, rows, tiles)
    checked_layout(loose, shape, what)
    first, length = loose.extents
    if first.any() or not np.array_equal(length, loose.tile_elements):
        raise Error(f"{what} leaves holes in a tile's buffer")
    return Layout(shape, rows, tiles, dense=True)
