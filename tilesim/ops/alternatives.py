"""The partitions of a windowed problem that a search should try."""

from __future__ import annotations

from tilesim.graph.site import Site
from tilesim.layouts import Layout
from tilesim.ops import windowed
from tilesim.ops.windowed import Partition, Problem


def alternatives(problem: Problem, site: Site, lying: Layout) -> list[Partition]:
    each = windowed.ways(problem, site.target, resident=(False, True))
    return [each.partition(way) for way in each.estimates.shortlist(site.target)]
