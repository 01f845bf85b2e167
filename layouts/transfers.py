"""The strided block moves that take a tensor from one layout to another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.layouts import table
from tilesim.layouts.layout import Layout
from tilesim.layouts.loops import Loops, nest, walk
from tilesim.layouts.records import FROM, TO, home_at
from tilesim.layouts.shared_blocks import Groups, by_tile, find_groups
from tilesim.layouts.table import HOME, OFFSET, SOURCE, TILE

__all__ = ["FROM", "TO", "Transfer", "TransfersTo", "host_moves", "transfer"]
MANY_MOVES = 4000  # fewer are made faster than two layouts are compared


@dataclass(frozen=True, eq=False)
class Transfer:
    """Moves into each leading tile. The rest of its group gets the same data, by multicast."""

    moves: Loops  # operands TO and FROM
    groups: Groups

    def shift(self) -> Ints | None:
        """If the source already lies as wanted: how far along its buffer, on each tile."""
        if self.groups.shared:
            return None
        moves, tiles = self.moves, self.moves.home(TO, TILE)
        if (tiles != moves.home(FROM, TILE)).any():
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


class TransfersTo:
    """Transfers to one layout. A result holds only until the next is asked for.

    The linear mapping starts each layer's weights on another tile, so their moves differ only in
    the senders' numbers. Moves are large, and are kept only once they have been needed twice.
    """

    def __init__(self, target: Layout, groups: Groups) -> None:
        self._target, self._groups = target, groups
        self._source: Layout | None = None
        self._kept: Transfer | None = None

    def of(self, source: Layout) -> Transfer:
        by = None if self._source is None else _rotation(self._source, source)
        if by is not None and self._kept is not None:
            moves, self._source = self._kept.moves, source
            senders = moves.starts[:-1] + home_at(FROM, TILE)
            moves.records[senders] = (moves.records[senders] + by) % source.tiles
            return self._kept
        made = transfer(source, self._target, self._groups)
        if len(made.moves) >= MANY_MOVES:
            self._source, self._kept = source, None if by is None else made
        return made


def _rotation(first: Layout, second: Layout) -> int | None:
    """By how many tiles the second is the first moved along, if it is."""
    if (first.shape, first.rows.shape, first.tiles) != (
        second.shape,
        second.rows.shape,
        second.tiles,
    ):
        return None
    if not np.array_equal(first.rows[:, :HOME], second.rows[:, :HOME]):
        return None
    moved = second.rows[:, HOME] - first.rows[:, HOME]
    by = moved[:, TILE] % first.tiles
    is_rotation = (by == by[0]).all() and not moved[:, [OFFSET, SOURCE]].any()
    return int(by[0]) if is_rotation else None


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
