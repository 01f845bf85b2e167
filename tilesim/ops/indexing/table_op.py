"""The base of gathers and scatters, which chooses between a grid of tiles and copies of rows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tilesim.graph.tensor import Node, Spec
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role, Way
from tilesim.lowering.site import Site
from tilesim.ops.estimates import Estimates, Room
from tilesim.ops.indexing import row_copies
from tilesim.ops.indexing.constant_indices import ConstantRows, constant_rows
from tilesim.ops.indexing.lookup import Lookup
from tilesim.ops.indexing.row_copies import RowCopies
from tilesim.ops.indexing.table_grid import GridSteps, TableGrid
from tilesim.ops.indexing.table_splits import TableSplit, Ways, checked_split, ways_of
from tilesim.program.variables import Value

HIGHEST_PRIORITY = 1_000_000
# A grid that should take this many times as long as copies would gains nothing from any layout.
WORTH_TRYING = 3
DATA, INDEX, TABLE = range(3)


class TableOp(Op):
    """It takes the data and the index, and then the table if it is a scatter into one."""

    from_end = True  # whether an index may be negative

    def lookup(self, inputs: Sequence[Spec], result: Spec) -> Lookup:
        raise NotImplementedError

    def lookup_at(self, site: Site) -> Lookup:
        return self.lookup(site.inputs, site.outputs[0])

    def constants(self, node: Node) -> ConstantRows | None:
        lookup = self.lookup([each.spec for each in node.inputs], node.outputs[0].spec)
        return constant_rows(node.inputs[INDEX], lookup)

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=True, priority=HIGHEST_PRIORITY)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        lookup, way, tiles = self.lookup_at(site), self._way(site), site.target.tiles
        if isinstance(way, TableSplit):
            return TableGrid(lookup, way, tiles).wish(index)
        if index == INDEX:
            return None
        return row_copies.evenly(lookup.table if index == TABLE else lookup.data, tiles)

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        ways, copies = self._ways(site), self._copies(site)
        estimates = ways.estimates
        best = [estimates.best(), *estimates.shortlist(site.tight)]
        found: list[Hashable] = []
        if copies is not None:
            found.append(RowCopies())
            best = [
                way
                for way in best
                if estimates.cycles[way] < WORTH_TRYING * copies.cycles
                or (site.tight and estimates.memory[way] < copies.memory)
            ]
        found += map(ways.split, best)
        return [each for each in dict.fromkeys(found) if each != self._first_choice(site)]

    def splits(self, site: Site) -> Sequence[Way]:
        ways, chosen = self._ways(site), self._way(site)
        figures = enumerate(zip(ways.estimates.cycles, ways.estimates.memory))
        found: dict[Hashable, tuple[float, float]] = {ways.split(way): x for way, x in figures}
        if (copies := self._copies(site)) is not None:
            found[RowCopies()] = copies.cycles, copies.memory
        return [Way(option, *each, option == chosen) for option, each in found.items()]

    def saved_option(self, saved: Any, site: Site, layouts: Sequence[Layout]) -> Hashable:
        if saved == RowCopies.name:
            return RowCopies()
        return checked_split(saved, self.lookup_at(site), site.target.tiles)

    def can_land(self, site: Site) -> bool:
        return isinstance(self._way(site), RowCopies)

    def lower(self, b: Builder, data: Value, index: Value, table: Value | None = None) -> Value:
        site, lookup = b.site, self.lookup_at(b.site)
        if not data.layout.elements:
            return b.filled(site.linear(site.outputs[0]), data.dtype, 0)
        way = self._way(site)
        if isinstance(way, RowCopies):
            assert isinstance(site.constants, ConstantRows)
            if lookup.gathers:
                return row_copies.gather(b, lookup, site.constants, data)
            return row_copies.scatter(b, lookup, site.constants, data, table)
        steps = GridSteps(b, TableGrid(lookup, way, site.target.tiles), index)
        if lookup.gathers:
            return steps.gather(data)
        return steps.sum(data) if table is None else steps.merge(data, table)

    def _way(self, site: Site) -> TableSplit | RowCopies:
        """A search gives one option to all ops of a kind, also to those whose indices vary."""
        if isinstance(site.option, TableSplit):
            return site.option
        if isinstance(site.option, RowCopies) and site.constants:
            return site.option
        return self._first_choice(site)

    def _ways(self, site: Site) -> Ways:
        return site.once(ways_of, self.lookup_at(site), Room.at(site))

    def _copies(self, site: Site) -> row_copies.Estimate | None:
        if not isinstance(site.constants, ConstantRows):
            return None
        return site.once(row_copies.estimate, self.lookup_at(site), site.constants, site.target)

    def _first_choice(self, site: Site) -> TableSplit | RowCopies:
        ways, copies = self._ways(site), self._copies(site)
        if copies is None:
            return ways.split(ways.first)
        grid = ways.estimates.cycles[ways.first], ways.estimates.memory[ways.first]
        cycles, memory = np.transpose([copies, grid])
        is_grid = Estimates(cycles, cycles, memory, ways.estimates.room).best()
        return ways.split(ways.first) if is_grid else RowCopies()
