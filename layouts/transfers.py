"""The strided block moves that take a tensor from one layout to another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.layouts import table
from tilesim.layouts.layout import Layout
from tilesim.layouts.loops import Loops, nest, walk
from tilesim.layouts.records import FROM, TO
from tilesim.layouts.shared_blocks import Groups, by_tile, find_groups
from tilesim.layouts.table import OFFSET, SOURCE, TILE

__all__ = ["FROM", "TO", "Transfer", "host_moves", "transfer"]


@dataclass(frozen=True, eq=False)
class Transfer:
    """Moves into each leading tile. The rest of its group gets the same data, by multicast."""

    moves: Loops  # operands TO and FROM
    groups: Groups

    def shift(self) -> Ints | None:
        """If the source already lies as wanted: how far along its buffer, on each tile."""
        moves, tiles = self.moves, self.moves.home(TO, TILE)
        if self.groups.shared or (tiles != moves.home(FROM, TILE)).any():
            return None
        distance = moves.home(FROM, OFFSET) - moves.home(TO, OFFSET)
        shift = np.zeros(len(self.groups.leader), np.int64)
        shift[tiles] = distance
        if moves.home(FROM, SOURCE).any() or (shift[tiles] != distance).any():
            return None
        for level in range(moves.depths().max(initial=0)):
            if (moves.strides(TO, level) != moves.strides(FROM, level)).any():
                return None
        return shift


def transfer(source: Layout, target: Layout, groups: Groups | None = None) -> Transfer:
    if source.shape != target.shape:
        raise Error(f"transfer: the layouts have shapes {source.shape} and {target.shape}")
    groups = groups or find_groups(target.on(max(source.tiles, target.tiles)))
    return Transfer(walk(groups.rows, [source]), groups)


def host_moves(layout: Layout, to_host: bool) -> Loops:
    """Moves between a C-ordered host array and the tiles, grouped by tile."""
    rows = by_tile(layout.rows)
    host = table.whole(layout.shape)
    index = np.zeros((len(rows), 2), np.int64)
    if to_host:
        index[:, FROM] = np.arange(len(rows))
        return nest([host, rows], index)
    index[:, TO] = np.arange(len(rows))
    return nest([rows, host], index)
