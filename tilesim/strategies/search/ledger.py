"""A running estimate of a placement's memory, kept up to date one op at a time.

It has the allocator's liveness, but knows nothing of the gaps between variables, of the vertices'
code, or of the copies that Calls make.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.graph.blocks import Block, Entry, Loop, nodes_of
from tilesim.graph.context import Written
from tilesim.graph.tensor import Node, Tensor
from tilesim.jit.dispatchers import jit
from tilesim.lowering.builder import variable_bytes
from tilesim.lowering.fragment import Fragment
from tilesim.lowering.overwrite_inputs import mismatch
from tilesim.lowering.owners import is_alias
from tilesim.lowering.planner import Home, Lowered
from tilesim.program.liveness import Liveness
from tilesim.program.tree import Extent
from tilesim.strategies.placement import Placement, source_home

HOST = "the host"
Charge = tuple[slice | None, Ints]  # the rows, or None for all, and the bytes on each tile


class Ledger:
    """It has one row for each op that has steps. An added copy shares its first consumer's row."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        schedule, planner = placement.schedule, placement.planner
        self._site = planner.site_for()
        self._row: dict[Node | Tensor, int] = {}
        rows, chips = 0, []
        for node in schedule.nodes:
            self._row[node] = rows
            for tensor in node.inputs:
                self._row.setdefault(tensor, rows)
            if not (planner.inplace and is_alias(node)):
                rows += 1
                chips.append(placement.chip_of(node))
        self._end = rows
        self._liveness = Liveness[Home](self._loops(schedule.body))
        for taker, inputs in placement.arrivals().items():
            for tensor in inputs:
                row = -1 if taker is None else self._row[taker] - 1
                self._liveness.add(source_home(tensor), tensor, row)
        self._chips = np.array([*chips, chips[-1] if chips else 0])  # each row shows only its own
        target = planner.target
        self._constant = np.full((target.chips, target.tiles), target.reserved_bytes)
        self._live = np.zeros((rows + 1, planner.target.tiles), np.int64)
        self._code_users: Counter[tuple[Fragment, int]] = Counter()
        self._parts: dict[Written, dict[Node, Fragment]] = defaultdict(dict)
        self._entered: dict[Node, Lowered] = {}
        self._peaks: dict[Node, Ints] = {}
        self._charged: dict[Home, Charge] = {}
        self._streamed_out: set[Home] = set()
        self.update([*placement.lowered, *schedule.free])

    def _loops(self, entries: Iterable[Entry]) -> Iterator[Extent]:
        for block in (each for each in entries if isinstance(each, Block)):
            if isinstance(block, Loop):
                rows = [self._row[node] for node in nodes_of(block) if node in self._row]
                yield from [Extent(rows[0], rows[-1])] if rows else ()
            yield from self._loops(block.body)

    def loads(self) -> tuple[Ints, Ints]:
        """The bytes on the fullest tile at each row, and the most on each tile of any chip."""
        rows, tiles = np.zeros(len(self._live), np.int64), np.zeros_like(self._constant[0])
        _maxima(self._live, self._constant, self._chips, rows, tiles)
        return rows, tiles

    def fullest(self, chip: int) -> int:
        return int(self.loads()[0][self._chips == chip].max(initial=0))

    def row(self, entry: Node | Tensor) -> int:
        """A node's row, or that of a tensor's first consumer."""
        if isinstance(entry, Node) and self._placement.is_added(entry):
            entry = entry.inputs[0]
        return self._row.get(entry, self._end)

    def update(self, changed: Iterable[Node | Tensor]) -> None:
        """Take in the present state of these nodes and free tensors."""
        homes = dict.fromkeys(self._follow_outputs())
        nodes: dict[Node, None] = {}
        for entry in dict.fromkeys(changed):
            if isinstance(entry, Node):
                nodes[entry] = None
                homes.update(dict.fromkeys([*self._leave(entry), *self._enter(entry)]))
            elif entry.producer is None:
                homes[source_home(entry)] = None
        for home in homes:
            self._recharge(home)
            users = self._liveness.users(home)
            nodes.update({user: None for user in users if isinstance(user, Node)})
        known: dict[Hashable, Ints] = {}  # equal layers peak alike
        for node in nodes:
            row = self._live[self.row(node)]
            if node in self._peaks:
                row -= self._peaks.pop(node)
            if node in self._entered and (fragment := self._entered[node].fragment).actions:
                dying = self._dying_inputs(node)
                key = fragment, *dying, *map(id, dying.values())
                if key not in known:
                    known[key] = _peak(fragment, dying, self._placement.planner.inplace)
                self._peaks[node] = known[key]
                row += known[key]

    def _follow_outputs(self) -> set[Home]:
        """The variables that have become, or have ceased to be, part of an output."""
        placement, before = self._placement, self._streamed_out
        outputs = placement.schedule.outputs.values()
        self._streamed_out = {home for tensor in outputs for home in placement.placed[tensor].homes}
        for home in before - self._streamed_out:
            self._liveness.remove(home, HOST)
        for home in self._streamed_out - before:
            self._liveness.add(home, HOST, self._end + 1)
        return before ^ self._streamed_out

    def _enter(self, node: Node) -> list[Home]:
        if not self._placement.runs(node):
            return []
        self._entered[node] = lowered = self._placement.lowered[node]
        self._count(node, lowered.fragment, 1)
        for home in (homes := _shared_homes(lowered)):
            self._liveness.add(home, node, self.row(node))
        return homes

    def _leave(self, node: Node) -> list[Home]:
        if node not in self._entered:
            return []
        lowered = self._entered.pop(node)
        self._count(node, lowered.fragment, -1)
        for home in (homes := _shared_homes(lowered)):
            self._liveness.remove(home, node)
        return homes

    def _count(self, node: Node, fragment: Fragment, change: int) -> None:
        """Charge what is always live for a use of a fragment, or take the charge back."""
        if fragment.preloads:
            self._constant[self._placement.chip_of(node)] += change * fragment.preloaded_bytes
        function = self._placement.function_of(node)
        if function is None:
            self._count_code(node, fragment, change, is_shared=False)
            return
        # If any part of an op keeps copies of constants, none of its code is shared.
        parts = self._parts[function]
        was_shared = not any(each.preloads for each in parts.values())
        if change > 0:
            self._count_code(node, fragment, 1, was_shared)
            parts[node] = fragment
        else:
            self._count_code(node, parts.pop(node), -1, was_shared)
        if was_shared == any(each.preloads for each in parts.values()):
            for part, own in parts.items():
                self._count_code(part, own, -1, was_shared)
                self._count_code(part, own, 1, not was_shared)

    def _count_code(self, node: Node, fragment: Fragment, change: int, is_shared: bool) -> None:
        chip = self._placement.chip_of(node)
        if is_shared:
            before = self._code_users.pop((fragment, chip), 0)
            if users := before + change:  # an entry would keep an unused fragment in memory
                self._code_users[fragment, chip] = users
            change = (users > 0) - (before > 0)
        if change:
            self._constant[chip] += change * fragment.code_bytes

    def _recharge(self, home: Home) -> None:
        old, new = self._charged.pop(home, None), self._due(home)
        if new is not None:
            self._charged[home] = new
        if old and new and old[0] == new[0] and old[1] is new[1]:
            return
        for charge, sign in ((old, -1), (new, 1)):
            if charge is not None:
                self._charge(home, *charge, sign)

    def _due(self, home: Home) -> Charge | None:
        """A variable counts in the rows strictly inside its lifetime. `_peak` has both ends."""
        (maker, number), placement = home, self._placement
        lifetime = self._liveness.lifetime(home) or Extent(0, 0)
        rows = slice(lifetime.first + 1, max(lifetime.last, 0))
        if isinstance(maker, Tensor):
            layout = placement.streamed[maker].layout
            size = self._site.once(variable_bytes, layout, maker.dtype.itemsize)
            if placement.may_lose_home(maker) and not self._liveness.users(home):
                return None
            return None if placement.schedule.is_resident(maker) else rows, size
        if maker in self._entered:
            fragment = self._entered[maker].fragment
            if fragment.borrowed + number in fragment.results:
                return rows, fragment.variables[number].bytes
        return None

    def _charge(self, home: Home, rows: slice | None, size: Ints, sign: int) -> None:
        chip = self._placement.chip_of(home[0])
        if rows is None:
            self._constant[chip] += sign * size
        elif len(self._constant) == 1:
            self._live[rows] += sign * size
        else:
            self._live[rows][self._chips[rows] == chip] += sign * size

    def _dying_inputs(self, node: Node) -> dict[int, Ints]:
        """The bytes of those that nothing needs after it, by slot."""
        (fragment, homes), row, dying = self._entered[node], self.row(node), {}
        for slot in fragment.lifetimes:
            if slot < fragment.borrowed:
                charge = self._charged.get(homes[slot])
                if charge and charge[0] is not None and self._liveness.dies_at(homes[slot], row):
                    dying[slot] = charge[1]
        return dying


def _peak(fragment: Fragment, dying_inputs: Mapping[int, Ints], inplace: bool) -> Ints:
    """The most that an op's own variables, and the inputs that die in it, take at once."""
    live = fragment.live_bytes.copy()
    for slot, size in dying_inputs.items():
        live[: fragment.lifetimes[slot].last + 1] += size
    own = enumerate(fragment.variables, fragment.borrowed)
    dying = {*dying_inputs, *(slot for slot, variable in own if variable.kind != "always_live")}
    for operand in fragment.overwritable if inplace else ():
        if operand.slots[0] in dying and mismatch(operand, fragment) is None:
            live[fragment.overwriting_step] -= fragment.variable(fragment.outputs[0].slots[0]).bytes
            break
    peak: Ints = live.max(axis=0)
    return peak


def _shared_homes(lowered: Lowered) -> list[Home]:
    """The variables that an op has in common with others: those it reads, and its results."""
    fragment, homes = lowered
    read = [slot for slot in fragment.lifetimes if slot < fragment.borrowed]
    return [homes[slot] for slot in (*read, *fragment.results)]


@jit
def _maxima(live: Ints, constant: Ints, chips: Ints, rows: Ints, tiles: Ints) -> None:
    for row in range(len(rows)):
        fullest, resident = 0, constant[chips[row]]
        for tile in range(len(tiles)):
            total = live[row, tile] + resident[tile]
            fullest, tiles[tile] = max(fullest, total), max(tiles[tile], total)
        rows[row] = fullest
