"""Which layouts a host stream can fill as it comes."""

from __future__ import annotations

from tilesim.layouts.layout import Layout
from tilesim.layouts.transfers import FROM, TO, host_moves


def in_stream_order(layout: Layout) -> bool:
    """Whether the tiles hold plain runs of the tensor in C order."""
    loops = host_moves(layout, to_host=False)
    alike = loops.inner_strides(TO) == loops.inner_strides(FROM)
    return bool(alike.all() and (loops.depths() == 1).all())
