"""Improve a placement one locally priced move at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tilesim.base import progress
from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.fragment import Fragment
from tilesim.strategies.gains import Gain
from tilesim.strategies.placement import Placement
from tilesim.strategies.search.editor import Editor, Mark, Move
from tilesim.strategies.search.ledger import Ledger
from tilesim.strategies.search.moves import Point, decision_points, moves_at

ROUNDS = 3
WORTH_JUDGING = 0.01  # the share of the cycles that a round must gain, or it joins the next
# Memory is scored by a norm that is nearly the maximum, so that lowering one of two equal peaks
# counts as a gain.
NORM = 48
# One percent of memory is worth this many percent of cycles.
CYCLES_FOR_MEMORY = 100
# A constant is as urgent as an op at this share of the peak, plus so many times its excess.
NEAR_PEAK = 0.85
EXCESS_WEIGHT = 10
# Plans with many passes are slow to price. So a descent for memory also ends once it has worked
# out this many times the copy tables that it started with, or this many bytes of them.
MOST_WORK, LEAST_WORK_BYTES = 3, 50_000_000


class State(NamedTuple):
    """Compared by `score`. `pressure` is 0 once only cycles count."""

    pressure: float
    cycles: int
    work: int  # of all chips, which settles ties: an idle chip may be the slowest one later
    row_loads: Ints
    tile_loads: Ints

    @property
    def score(self) -> tuple[float, int, int]:
        return self.pressure, self.cycles, self.work


class TakenMove(NamedTuple):
    gain: Gain
    mark: Mark  # the editor's, before the move


class Descent:
    def __init__(
        self,
        placement: Placement,
        memory: bool,
        budget: int,
        real_bytes: int,
        keeping: bool = True,
        bounded: bool = True,
    ) -> None:
        """With `keeping`, copies of constants may stay. Unless `bounded`, any plan fits."""
        self._keeping, self._bounded = keeping, bounded
        self.editor, self._ledger = Editor(placement), Ledger(placement)
        self._memory, self.budget, self._total = memory, budget, budget
        self._unseen: list[Node | Tensor] = []  # changes that the ledger has yet to take in
        self._points: dict[Point, int] = {}
        self._point_of: dict[Node | Tensor, Point] = {}
        self._pending: dict[Point, None] = {}
        self._position = -1
        points = decision_points(self.editor)
        if keeping:  # small constants first, since they save the most cycles for a byte
            points.sort(key=self._constant_bytes)
        self._add(points)
        self.taken: list[TakenMove] = []
        self._priced: set[Fragment] = set()
        self._work_left = max(MOST_WORK * self._new_work(placement.lowered), LEAST_WORK_BYTES)
        self._state: State
        self.calibrate(real_bytes)

    def calibrate(self, real_bytes: int) -> None:
        """Allow for the gaps that the allocator leaves on the fullest tile."""
        self._ledger.update(self._unseen)
        gaps = max(real_bytes - int(self._ledger.loads()[0].max()), 0)
        room = self.editor.placement.planner.target.bytes_per_tile if self._bounded else math.inf
        self._limit = room - gaps
        self._measure()

    def rounds(self) -> Iterator[None]:
        """Descend, pausing now and then so that the state can be judged as a whole."""
        judged, pause = self._state, self.budget - self._total / ROUNDS
        count = 0  # of the moves that have been judged
        while self.budget > 0:
            if not self._pending:
                self._part_twins()
            if not self._pending:
                self._jump()
            if not self._pending:
                break
            self._visit_next()
            is_due = not self._pending or self.budget <= pause
            gain = 1 - self._state.cycles / max(judged.cycles, 1)
            if is_due and len(self.taken) > count and (judged.pressure or gain > WORTH_JUDGING):
                yield
                judged, pause = self._state, self.budget - self._total / ROUNDS
                count = len(self.taken)
        if len(self.taken) > count:
            yield

    def _visit_next(self) -> None:
        """The most urgent point under memory pressure; else round and round the schedule."""

        def turn(point: Point) -> tuple[bool, int]:
            return self._points[point] <= self._position, self._points[point]

        if self._state.pressure:
            point = max(self._pending, key=self._urgency())
        else:
            point = min(self._pending, key=turn)
        self._position = self._points[point]
        self._pending.update(self._improve(point))
        del self._pending[point]
        self.editor.placement.planner.forget_unused()

    def undo_to(self, count: int) -> None:
        """Keep only the first `count` moves."""
        if count < len(self.taken):
            self._unseen += self.editor.undo(self.taken[count].mark)
            del self.taken[count:]

    def _add(self, points: list[Point]) -> None:
        for point in points:
            self._points[point], self._pending[point] = len(self._points), None
            self._point_of.update(
                dict.fromkeys(point if isinstance(point, tuple) else [point], point)
            )

    def _constant_bytes(self, point: Point) -> float:
        if not isinstance(point, tuple):
            return math.inf
        node = point[0]
        constants = [node.inputs[each] for each in self.editor.placement.constant_inputs(node)]
        return sum(each.size * each.dtype.itemsize for each in constants) or math.inf

    def _part_twins(self) -> None:
        """Once twins gain nothing more together, each may go its own way."""
        self._add(
            [(n,) for n in self._point_of if isinstance(n, Node) and (n,) not in self._points]
        )

    def _urgency(self) -> Callable[[Point], float]:
        """Under memory pressure: the load where a point is, or by how much a constant is uneven."""
        placement, (*_, rows, tiles) = self.editor.placement, self._state
        loads, fullest, near_peak = rows.tolist(), tiles.argmax(), NEAR_PEAK * rows.max()

        def urgency(point: Point) -> float:
            if isinstance(point, tuple):
                return float(max(loads[self._ledger.row(node)] for node in point))
            if point not in placement.schedule.graph.constants:
                return float(loads[self._ledger.row(point)])
            excess = placement.made[point].layout.tile_elements[fullest] - point.size / len(tiles)
            return float(near_peak + EXCESS_WEIGHT * excess * point.dtype.itemsize)

        return urgency

    def _moves(self, point: Point) -> Iterator[Move]:
        loads = self._state.tile_loads if self._state.pressure else None
        for move in moves_at(self.editor, point, loads, self._keeping):
            if self.budget <= 0:
                return
            yield move

    def _improve(self, point: Point) -> dict[Point, None]:
        """Take the moves here that gain, and give the points that they disturb."""
        disturbed: dict[Point, None] = {}
        for move in self._moves(point):
            before, mark = self._state, self.editor.mark()
            changed = self._make(move, must_gain=not before.pressure)
            if before.pressure or (self.editor.cycles, self.editor.work) < before.score[1:]:
                self._measure()
            if self._keep_if_better(move, before, mark):
                disturbed |= self._around(changed)
        return disturbed

    def _jump(self) -> None:
        """Find a move that loses by itself but gains with the moves that it opens up."""
        for point in self._points:
            for move in self._moves(point):
                before, mark, taken = self._state, self.editor.mark(), len(self.taken)
                nearby = self._around(self._make(move))
                self._measure()
                for other in self._points:
                    if other in nearby and other != point:
                        nearby |= self._improve(other)
                moves: list[Move | Gain] = [move, *(each.gain for each in self.taken[taken:])]
                del self.taken[taken:]
                subjects = tuple(tensor for each in moves for tensor in each.subjects)
                together = Move(move.kind, subjects, "; and ".join(each.text for each in moves))
                if self._keep_if_better(together, before, mark):
                    self._pending |= {**nearby, point: None}
                    return

    def _make(self, move: Move, must_gain: bool = False) -> list[Node | Tensor]:
        self.budget -= 1
        progress.report("Searching", self._total - self.budget, self._total)
        mark = self.editor.mark()
        try:
            changed = self.editor.apply(move, must_gain)
        except Error:  # it is refused, and so changes nothing
            self.editor.undo(mark)
            return []
        self._unseen += changed
        if self._memory:
            self._work_left -= self._new_work(changed)
            if self._work_left < 0:
                self.budget = 0
        return changed

    def _new_work(self, changed: Iterable[Node | Tensor]) -> int:
        lowered = self.editor.placement.lowered
        fragments = {lowered[each].fragment for each in changed if each in lowered} - self._priced
        self._priced |= fragments
        return sum(each.table_bytes for fragment in fragments for each in fragment.deliveries)

    def _keep_if_better(self, move: Move, before: State, mark: Mark) -> bool:
        if (after := self._state).score < before.score:
            size = int(before.row_loads.max() - after.row_loads.max()) if before.pressure else 0
            self.taken.append(TakenMove(move.gain(before.cycles - after.cycles, size), mark))
            return True
        self._unseen += self.editor.undo(mark)
        self._state = before
        return False

    def _measure(self) -> None:
        self._ledger.update(self._unseen)
        self._unseen, loads, cycles = [], self._ledger.loads(), self.editor.cycles
        peak, pressure = max(int(loads[0].max()), 1), 0.0
        if self._memory or peak > self._limit:
            spread = sum(np.log(((each / peak) ** NORM).sum() + 1e-9) for each in loads)
            soft = peak * np.exp(spread / (2 * NORM)) * (1 + cycles) ** (1 / CYCLES_FOR_MEMORY)
            pressure = round(float(soft), 1)
        self._state = State(pressure, cycles, self.editor.work, *loads)

    def _around(self, changed: list[Node | Tensor]) -> dict[Point, None]:
        """What changed, with the tensors that it takes, their makers, and free tensors upstream."""
        near = list(changed)
        for node in changed:
            if not isinstance(node, Node) or self.editor.placement.is_added(node):
                continue
            near += [*node.inputs, *self.editor.feeders.get(node, ())]
            near += [tensor.producer for tensor in node.inputs if tensor.producer]
        return dict.fromkeys(self._point_of[each] for each in near if each in self._point_of)
