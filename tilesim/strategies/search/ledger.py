"""A running estimate of a placement's memory, kept up to date one op at a time.

It follows the allocator's liveness, but knows nothing of the gaps between variables.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from tilesim.dtypes import Ints
from tilesim.graph.graph import Node, Tensor
from tilesim.jit import jit
from tilesim.lowering.builder import Fragment
from tilesim.lowering.op import ViewOp
from tilesim.lowering.planner import Home, Lowered
from tilesim.program.program import aligned
from tilesim.strategies.placement import SOURCE_SLOT, Placement

Owner = Node | Tensor


class Ledger:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        schedule, planner = placement.schedule, placement.planner
        # One row for each op that has steps. A remap is charged to its first consumer's row.
        self._row: dict[Owner, int] = {}
        rows = 0
        for node in schedule.nodes:
            self._row[node] = rows
            for tensor in node.inputs:
                self._row.setdefault(tensor, rows)
            rows += not (planner.inplace and type(node.op).lower is ViewOp.lower)
        self._end = rows
        self.constant = np.full(planner.target.tiles, planner.target.reserved_bytes)
        self._live = np.zeros((rows + 1, planner.target.tiles), np.int64)
        self._code_users: Counter[Fragment] = Counter()
        self._entered: dict[Owner, Lowered] = {}
        self._peaks: dict[Owner, Ints] = {}
        self._readers: dict[Home, set[Owner]] = defaultdict(set)
        self._spans: dict[Home, tuple[slice | None, Ints]] = {}
        self._streamed_out: set[Home] = set()
        self.update([*placement.lowered, *schedule.free])

    def loads(self) -> tuple[Ints, Ints]:
        """The bytes on the fullest tile at each row, and on each tile at its fullest row."""
        rows, tiles = np.zeros(len(self._live), np.int64), np.zeros_like(self.constant)
        _maxima(self._live, self.constant, rows, tiles)
        return rows, tiles

    def row(self, owner: Owner) -> int:
        return self._row.get(owner, self._end)

    def update(self, changed: Iterable[Owner]) -> None:
        """Take in the present state of these nodes, remaps and free tensors."""
        placement, schedule = self._placement, self._placement.schedule
        outputs = {
            home for tensor in schedule.outputs.values() for home in placement.placed[tensor].homes
        }
        homes = dict.fromkeys(outputs ^ self._streamed_out)
        self._streamed_out = outputs
        owners = dict.fromkeys(changed)
        for owner in owners:
            if isinstance(owner, Tensor) and owner.producer is None:
                homes[owner, SOURCE_SLOT] = None
            if owner in self._entered:
                homes.update(self._enter(owner, self._entered.pop(owner), -1))
            if owner in placement.lowered and (
                isinstance(owner, Tensor) or owner in schedule.executed
            ):
                self._entered[owner] = placement.lowered[owner]
                homes.update(self._enter(owner, self._entered[owner], 1))
        for home in homes:
            self._respan(home)
            owners.update(dict.fromkeys(self._readers[home]))
        for owner in owners:
            self._live[self.row(owner)] -= self._peaks.pop(owner, 0)
            if owner in self._entered and self._entered[owner].fragment.actions:
                self._peaks[owner] = self._peak(owner)
                self._live[self.row(owner)] += self._peaks[owner]

    def _enter(self, owner: Owner, lowered: Lowered, sign: int) -> dict[Home, None]:
        fragment, homes = lowered
        self.constant += sign * fragment.preloaded_bytes
        self._code_users[fragment] += sign
        if self._code_users[fragment] == (sign > 0):
            self.constant += sign * fragment.code_bytes
        read = [homes[slot] for slot in fragment.uses if slot < fragment.borrowed]
        for home in read:
            (self._readers[home].add if sign > 0 else self._readers[home].discard)(owner)
        return dict.fromkeys([*read, *(homes[slot] for slot in fragment.results)])

    def _last_row(self, home: Home) -> int:
        rows = map(self.row, self._readers[home])
        return self._end + 1 if home in self._streamed_out else max(rows, default=-1)

    def _respan(self, home: Home) -> None:
        """A variable counts in the rows between its maker's and its last reader's."""
        if home in self._spans:
            self._add(*self._spans.pop(home), -1)
        (owner, slot), placement = home, self._placement
        span: slice | None = slice(self.row(owner) + 1, max(self._last_row(home), 0))
        if isinstance(owner, Tensor) and slot == SOURCE_SLOT:
            size = aligned(placement.made[owner].layout.tile_elements * owner.dtype.itemsize)
            is_constant = owner in placement.schedule.graph.constants
            span = None if is_constant else slice(max(self._last_row(home), 0))
        elif owner in self._entered:
            fragment = self._entered[owner].fragment
            if fragment.borrowed + slot not in fragment.results:
                return
            size = fragment.variables[slot].bytes
        else:
            return
        self._spans[home] = span, size
        self._add(span, size, 1)

    def _add(self, span: slice | None, size: Ints, sign: int) -> None:
        counted = self.constant if span is None else self._live[span]
        counted += sign * size

    def _peak(self, owner: Owner) -> Ints:
        """The most that an op's own variables, and the inputs that die in it, take at once."""
        fragment, homes = self._entered[owner]
        live = fragment.live_bytes.copy()
        own = enumerate(fragment.variables, fragment.borrowed)
        dying = {slot for slot, variable in own if variable.kind != "always_live"}
        for slot, (_, last) in fragment.uses.items():
            if slot < fragment.borrowed and self._last_row(homes[slot]) == self.row(owner):
                span, size = self._spans.get(homes[slot], (None, 0))
                if span is not None:
                    live[: last + 1] += size
                    dying.add(slot)
        for operand in fragment.overwritable if self._placement.planner.inplace else ():
            out = fragment.outputs[0]
            alike = (
                operand.layout.key == out.layout.key
                and operand.dtype.itemsize == out.dtype.itemsize
            )
            if alike and operand.slots[0] in dying:
                live[-1] -= fragment.variables[out.slots[0] - fragment.borrowed].bytes
                break
        peak: Ints = live.max(axis=0)
        return peak


@jit
def _maxima(live: Ints, constant: Ints, rows: Ints, tiles: Ints) -> None:
    for row in range(len(rows)):
        fullest = 0
        for tile in range(len(tiles)):
            total = live[row, tile] + constant[tile]
            fullest, tiles[tile] = max(fullest, total), max(tiles[tile], total)
        rows[row] = fullest
