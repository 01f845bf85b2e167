"""The base of spline weighting and of its weight's gradient, which are split alike."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op
from tilesim.lowering.site import Site
from tilesim.ops.estimates import Room
from tilesim.ops.splines.splits import Weighting, WeightSplit, ways_of
from tilesim.ops.splines.steps import SplineSteps
from tilesim.program.variables import Value


class WeightingOp(Op):
    """Its own choice is always PopLibs' vertex. The matrix unit is for a search to take."""

    def sizes(self, site: Site) -> Weighting:
        raise NotImplementedError

    def first_choice(self, site: Site) -> WeightSplit:
        return self._ways(site, matrix_unit=False)[0]

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        first = self.first_choice(site)
        ways = [*self._ways(site, matrix_unit=True), *self._ways(site, matrix_unit=False)]
        return [each for each in ways if each != first]

    def saved_option(self, saved: Any, site: Site, layouts: Sequence[Layout]) -> Hashable:
        return self.sizes(site).checked_split(saved, site.target.tiles)

    def lower(self, b: Builder, *inputs: Value) -> Value:
        site, work = b.site, self.sizes(b.site)
        if not work.macs:
            return b.filled(site.linear(site.outputs[0]), work.dtype, 0)
        split = site.option if isinstance(site.option, WeightSplit) else self.first_choice(site)
        return SplineSteps(b, work, split).write(*inputs)

    def _ways(self, site: Site, matrix_unit: bool) -> list[WeightSplit]:
        return site.once(ways_of, self.sizes(site), Room.at(site), matrix_unit, site.tight)
