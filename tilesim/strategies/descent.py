"""Improve a placement one locally priced move at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilesim import progress
from tilesim.dtypes import Ints
from tilesim.graph.graph import Node, Tensor
from tilesim.strategies.editing import Editor, Move
from tilesim.strategies.ledger import Ledger
from tilesim.strategies.moves import decision_points, moves_at
from tilesim.strategies.placement import Placement

Point = Node | Tensor

# Memory is scored by a norm that is nearly the maximum, so that lowering one of two equal peaks
# counts as a gain.
NORM = 48
# For memory, only ops this close to the peak are worth a move.
NEAR_PEAK = 0.85
# For memory, a hundredth of it is worth this many hundredths of the cycles.
CYCLES_FOR_MEMORY = 100


class Score(NamedTuple):
    pressure: float  # what must come down first: memory, or how far it is over the limit
    cycles: int


class Step(NamedTuple):
    move: Move
    saving: str
    mark: tuple[int, int]  # the state before it


class Descent:
    """`gaps` is what the allocator adds to the ledger's estimate on the fullest tile."""

    def __init__(self, placement: Placement, memory: bool, budget: int, real_bytes: int) -> None:
        self.editor, self._ledger = Editor(placement), Ledger(placement)
        self._memory, self.budget, self._total = memory, budget, budget
        self._unseen: list[Point] = []  # changes that the ledger has yet to take in
        self._points = decision_points(self.editor)
        self._loads = self._ledger.loads()
        gaps = max(real_bytes - int(self._loads[0].max()), 0)
        self._limit = placement.planner.target.bytes_per_tile - gaps
        self._score = self._scored(self._loads)
        self.steps: list[Step] = []

    def sweeps(self) -> Iterator[None]:
        """Descend, pausing after each sweep that gained something."""
        pending = set(self._points)
        while self.budget > 0:
            taken = len(self.steps)
            for point in self._in_turn(pending):
                pending |= self._improve(point) - {point}
            if len(self.steps) == taken and not self._jump(pending):
                return
            yield

    def undo_to(self, count: int) -> None:
        """Keep only the first `count` steps."""
        if count < len(self.steps):
            self._unseen += self.editor.undo(self.steps[count].mark)
            del self.steps[count:]

    def _in_turn(self, pending: set[Point]) -> Iterator[Point]:
        """In the order of the schedule; under memory pressure, the fullest ops first."""
        waiting = [point for point in self._points if point in pending][::-1]
        while waiting and self.budget > 0:
            position = len(waiting) - 1
            if self._score.pressure:
                loads = self._loads[0][[self._ledger.row(point) for point in waiting]]
                position -= int(loads[::-1].argmax())
            pending.discard(waiting[position])
            yield waiting.pop(position)

    def _moves(self, point: Point) -> list[Move]:
        if self._memory and isinstance(point, Node) and self._is_far_from_peak(point):
            return []
        return list(moves_at(self.editor, point, self._loads[1] if self._score.pressure else None))

    def _is_far_from_peak(self, node: Node) -> bool:
        return (
            bool(self._loads[0][self._ledger.row(node)] < NEAR_PEAK * self._loads[0].max())
            and False
        )

    def _improve(self, point: Point) -> set[Point]:
        """Take the moves here that gain, and give the points that they disturb."""
        disturbed: set[Point] = set()
        for move in self._moves(point):
            if self.budget <= 0:
                break
            before, mark = (self._score, self._loads), self.editor.mark()
            changed = self._make(move)
            if self._gains_over(before[0]):
                self.steps.append(Step(move, self._saving(*before), mark))
                disturbed |= self._around(changed)
            else:
                self._unseen += self.editor.undo(mark)
        return disturbed

    def _jump(self, pending: set[Point]) -> bool:
        """Find a move that loses by itself but gains with the moves that it opens up."""
        for point in self._points:
            for move in self._moves(point) if self.budget > 0 else ():
                before, mark, taken = (
                    (self._score, self._loads),
                    self.editor.mark(),
                    len(self.steps),
                )
                nearby = self._around(self._make(move)) - {point}
                self._measure()
                for other in self._points:
                    if other in nearby:
                        nearby |= self._improve(other) - {point}
                helpers = self.steps[taken:]
                del self.steps[taken:]
                if self._score < before[0]:
                    text = "; and ".join(
                        each.text for each in (move, *(step.move for step in helpers))
                    )
                    self.steps.append(Step(Move(move.subject, text), self._saving(*before), mark))
                    pending |= nearby
                    return True
                self._unseen += self.editor.undo(mark)
                self._score, self._loads = before
        return False

    def _make(self, move: Move) -> list[Point]:
        self.budget -= 1
        progress.report("Searching", self._total - max(self.budget, 0), self._total)
        changed = self.editor.apply(move)
        self._unseen += changed
        return changed

    def _gains_over(self, score: Score) -> bool:
        if not score.pressure and self.editor.cycles >= score.cycles:
            return False
        loads = self._loads
        self._measure()
        if self._score < score:
            return True
        self._score, self._loads = score, loads
        return False

    def _measure(self) -> None:
        self._ledger.update(self._unseen)
        self._unseen, self._loads = [], self._ledger.loads()
        self._score = self._scored(self._loads)

    def _scored(self, loads: tuple[Ints, Ints]) -> Score:
        peak, cycles = int(loads[0].max()), self.editor.cycles
        if not self._memory and peak <= self._limit:
            return Score(0, cycles)
        spread = sum(np.log(((each / max(peak, 1)) ** NORM).sum() + 1e-9) for each in loads)
        soft = peak * np.exp(spread / (2 * NORM)) * (1 + cycles) ** (1 / CYCLES_FOR_MEMORY)
        return Score(round(float(soft), 1), cycles)

    def _saving(self, score: Score, loads: tuple[Ints, Ints]) -> str:
        cycles, size = score.cycles - self._score.cycles, int(loads[0].max() - self._loads[0].max())
        if not score.pressure:
            return f"saves {cycles:,} cycles"
        memory = (
            f"saves about {size:,} B on the fullest tile" if size > 0 else "lowers a peak of memory"
        )
        return f"{memory}, and {'saves' if cycles >= 0 else 'costs'} {abs(cycles):,} cycles"

    def _around(self, changed: list[Point]) -> set[Point]:
        """The nodes that changed, with the free tensors that they take and the ops that feed them."""
        nodes = {each for each in changed if isinstance(each, Node)}
        inputs = {tensor for node in nodes for tensor in node.inputs}
        feeding = {tensor for node in nodes for tensor in self.editor.feeders.get(node, ())}
        return {
            *changed,
            *inputs,
            *feeding,
            *(tensor.producer for tensor in inputs if tensor.producer),
        }
