"""Where a tensor's elements live: tables of strided boxes, and the ways to make them."""

from tilesim.layouts.layout import Layout
from tilesim.layouts.mappers import blocked, from_intervals, linear
from tilesim.layouts.region import Region

__all__ = ["Layout", "Region", "blocked", "from_intervals", "linear"]
