"""A plan and a layout as a notebook shows them: a table and a picture, with no script."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import TYPE_CHECKING

import numpy as np

from tilesim.dtypes import Array
from tilesim.layouts import Layout
from tilesim.reports import rendering
from tilesim.reports.picture import colours, picture
from tilesim.reports.vocabulary import ALARM, KINDS

if TYPE_CHECKING:
    from tilesim.compiler.plan import Plan

WIDTH, HEIGHT = 384, 160
LARGEST_CELL = 24
MOST_COLUMNS = 128


def plan_html(plan: Plan) -> str:
    """The headline figures, beside the memory of the tiles."""
    profile, limit = plan.profile, plan.target.bytes_per_tile
    bands = np.array_split(np.arange(plan.target.tiles), min(plan.target.tiles, MOST_COLUMNS))
    tile_bytes = np.array(profile.tile_bytes)
    fullest = [band[tile_bytes[band].argmax()] for band in bands]
    tops = np.cumsum([profile.memory.by_kind[kind][fullest] for kind in KINDS], axis=0)
    scale = HEIGHT / max(profile.max_tile_bytes, 1)
    return rendering.fragment(
        "plan.html",
        plan=plan,
        profile=profile,
        target=plan.target,
        width=WIDTH,
        height=HEIGHT,
        # Each kind is drawn from the floor, so the highest comes first.
        stairs=[(style, _stairs(top * scale)) for style, top in zip(KINDS.values(), tops)][::-1],
        limit=round(HEIGHT - limit * scale, 1),
        alarm=ALARM,
    )


def layout_html(layout: Layout) -> str:
    """How the elements are shared out, beside the tensor coloured by tile."""
    drawn, held = picture(layout), layout.tile_elements
    rows, columns = drawn.tiles.shape
    return rendering.fragment(
        "layout.html",
        layout=layout,
        used=held[held > 0].tolist(),
        caption=drawn.caption,
        png=base64.b64encode(_png(colours(drawn.tiles))).decode() if drawn.tiles.size else None,
        width=min(WIDTH, columns * LARGEST_CELL),
        height=min(HEIGHT, rows * LARGEST_CELL),
    )


def _stairs(heights: Array) -> str:
    """The SVG path round columns of equal width."""
    ends = np.linspace(0, WIDTH, len(heights) + 1)[1:]
    steps = "".join(f"V{HEIGHT - height:.1f}H{end:.0f}" for height, end in zip(heights, ends))
    return f"M0 {HEIGHT}{steps}V{HEIGHT}Z"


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
