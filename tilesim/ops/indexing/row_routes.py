"""Which rows travel between which tiles, in a gather or a scatter whose indices are constant."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.layouts.rows import RowList, ranks

# A row with more terms than this, and than two tiles' fair share, is first reduced in teams.
MOST_TERMS = 32


@dataclass(frozen=True, eq=False)
class Stage:
    """Each tile receives rows of an operand, and makes rows of a result from them."""

    made: RowList
    counts: Ints  # of the terms of each row that is made
    terms: Ints  # the operand's rows, for one made row after another
    sources: Ints  # the tile that each term is expected on, for estimates

    @property
    def term_tiles(self) -> Ints:
        return np.repeat(self.made.tiles, self.counts)

    @cached_property
    def needed(self) -> RowList:
        """The distinct rows that each tile needs: in the order of the terms, if none repeats."""
        keys, span = self._keys()
        distinct = np.sort(keys)
        distinct = distinct[np.diff(distinct, prepend=-1) != 0]
        if len(distinct) == len(keys):
            return RowList(self.term_tiles, self.terms)
        return RowList(*np.divmod(distinct, span))

    @property
    def repeats(self) -> bool:
        return len(self.needed.rows) < len(self.terms)

    @cached_property
    def most_received(self) -> int:
        """The rows that come to one tile from others."""
        is_sent = np.zeros(len(self.needed.rows), bool)
        is_sent[self.numbers()] = self.sources != self.term_tiles
        return int(np.bincount(self.needed.tiles, is_sent).max())

    def numbers(self) -> Ints:
        """Which of the needed rows each term is."""
        if not self.repeats:
            return np.arange(len(self.terms))
        keys, span = self._keys()
        return np.searchsorted(self.needed.tiles * span + self.needed.rows, keys)

    def _keys(self) -> tuple[Ints, int]:
        span = int(self.terms.max()) + 1
        return self.term_tiles * span + self.terms, span


def gather_stage(rows: Ints, entry_tiles: Ints, row_tiles: Ints) -> Stage:
    made = RowList.of(entry_tiles)
    terms = rows[made.rows]
    return Stage(made, np.ones(len(rows), np.int64), terms, row_tiles[terms])


def scatter_stages(
    rows: Ints, entry_tiles: Ints, row_tiles: Ints, tiles: int, last_wins: bool
) -> list[Stage]:
    """Each tile reduces its own updates, teams of tiles those of hubs, and each row's tile all."""
    numbers = np.arange(len(rows))
    if last_wins:
        numbers = numbers[::-1][np.unique(rows[::-1], return_index=True)[1]]
    terms, stages = _Terms(numbers, rows[numbers], entry_tiles[numbers]), []
    if (terms.tiles != row_tiles[terms.rows]).any():
        stage, sums = terms.reduced_on(terms.tiles)
        if len(sums.rows) < len(terms.rows):
            stages, terms = [stage], sums
        counts = np.bincount(terms.rows)
        is_hub = counts > max(MOST_TERMS, 2 * len(terms.rows) // tiles)
        if is_hub.any():
            stage, terms = terms.reduced_on(terms.team_tiles(counts, is_hub))
            stages.append(stage)
    made = RowList.of(row_tiles)
    order = np.argsort(row_tiles[terms.rows] * len(row_tiles) + terms.rows, kind="stable")
    counts = np.bincount(terms.rows, minlength=len(row_tiles))[made.rows]
    return [*stages, Stage(made, counts, terms.numbers[order], terms.tiles[order])]


@dataclass(frozen=True)
class _Terms:
    """Rows of an operand, each with the table's row that it goes to, and the tile that it is on."""

    numbers: Ints
    rows: Ints
    tiles: Ints

    def reduced_on(self, tiles: Ints) -> tuple[Stage, _Terms]:
        """Those for one row that meet on one tile become one."""
        span = int(self.rows.max()) + 1
        keys = tiles * span + self.rows
        order = np.argsort(keys, kind="stable")
        first = np.flatnonzero(np.diff(keys[order], prepend=-1))
        made_on, rows = np.divmod(keys[order[first]], span)
        numbers, counts = np.arange(len(first)), np.diff(first, append=len(order))
        stage = Stage(RowList(made_on, numbers), counts, self.numbers[order], self.tiles[order])
        return stage, _Terms(numbers, rows, made_on)

    def team_tiles(self, counts: Ints, is_hub: Array) -> Ints:
        """A team meets on the tile of one of its members, which differs from hub to hub."""
        order = np.lexsort((self.tiles, self.rows))
        rows, size = self.rows[order], math.isqrt(int(counts.max())) + 1
        rank = ranks(rows)
        members = np.minimum(size, counts[rows] - rank // size * size)
        leader = np.arange(len(rows)) - rank % size + rows % members
        tiles = self.tiles.copy()
        tiles[order] = np.where(is_hub[rows], self.tiles[order[leader]], self.tiles[order])
        return tiles


def busiest_tiles(rows: Ints, entry_tiles: Ints, count: int) -> Ints:
    """For each of `count` rows, the tile that has most of its entries, or -1 if it has none."""
    span = int(entry_tiles.max()) + 1
    pairs, entries = np.unique(rows * span + entry_tiles, return_counts=True)
    row, tile = np.divmod(pairs, span)
    # Ties go now to a low tile and now to a high one.
    order = np.lexsort((np.where(row % 2, tile, -tile), -entries, row))
    best = order[ranks(row[order]) == 0]
    tiles = np.full(count, -1)
    tiles[row[best]] = tile[best]
    return tiles
