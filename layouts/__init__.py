"""Where a tensor's elements live: tables of strided boxes, and the ways to make them."""

from tilesim.layouts.layout import Layout
from tilesim.layouts.mappers import blocked, from_intervals, linear
from tilesim.layouts.partitions import partitioned
from tilesim.layouts.region import Region
from tilesim.layouts.rows import by_rows

__all__ = ["Layout", "Region", "blocked", "by_rows", "from_intervals", "linear", "partitioned"]
