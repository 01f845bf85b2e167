"""A layout as a notebook shows it: how it is shared out, beside the tensor coloured by tile."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import TYPE_CHECKING

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.display.cells import cell, escaped
from tilesim.layouts.picture import colours, picture

if TYPE_CHECKING:
    from tilesim.layouts.layout import Layout

MOST_WIDTH, MOST_HEIGHT = 384, 160
LARGEST_CELL = 24


def layout_html(layout: Layout) -> str:
    used = [held for held in layout.tile_elements.tolist() if held]
    facts = {
        "Shape": str(layout.shape),
        "Elements": f"{layout.elements:,}",
        "Boxes": f"{len(layout.rows):,}",
        "Tiles used": f"{len(used):,} of {layout.tiles:,}",
        "Fewest on a used tile": f"{min(used, default=0):,}",
        "Most on a tile": f"{max(used, default=0):,}",
    }
    drawn = picture(layout)
    figure = [_image(drawn.tiles), "Coloured by tile."] if drawn.tiles.size else []
    return cell(facts, [*figure, escaped(drawn.caption)])


def _image(tiles: Ints) -> str:
    rows, columns = tiles.shape
    width = min(MOST_WIDTH, columns * LARGEST_CELL)
    height = min(MOST_HEIGHT, rows * LARGEST_CELL)
    png = base64.b64encode(_png(colours(tiles))).decode()
    style = f"display: block; margin-bottom: 4px; height: {height}px; image-rendering: pixelated"
    return (
        f'<img src="data:image/png;base64,{png}" alt="The tensor, coloured by tile"'
        f' width="{width}" height="{height}" style="{style}">'
    )


def _png(pixels: Array) -> bytes:
    """An 8-bit RGBA file. Each line starts with its filter, which is 0 for none."""
    height, width, _ = pixels.shape
    lines = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0),
        b"IDAT" + zlib.compress(lines.tobytes()),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
