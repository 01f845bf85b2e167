"""The phases of a search. Each tries changes on a copy, and keeps what the whole program gains."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from tilesim.base.errors import Error
from tilesim.graph.context import Written
from tilesim.program.profile import Profile
from tilesim.strategies.gains import Kind
from tilesim.strategies.message_graphs import message_graphs
from tilesim.strategies.placement import Placement
from tilesim.strategies.rules import by_rule
from tilesim.strategies.search.chains import best_chain
from tilesim.strategies.search.descent import Descent
from tilesim.strategies.search.editor import Editor, Move
from tilesim.strategies.search.graph_partitions import partition_moves
from tilesim.strategies.search.inline_calls import call_cycles, worth_inlining
from tilesim.strategies.search.keep_copies import Keeper
from tilesim.strategies.search.level_constants import level
from tilesim.strategies.search.op_orders import leanest_order
from tilesim.strategies.search.use_room import Climber

# A plan that needs over this many times a tile's memory is past saving.
WITHIN_REACH = 2
# Each proportion is this share of the room that the one before used.
PROPORTION_STEP, MOST_PROPORTIONS = 0.55, 4
MOST_SLOWING_FOR_ROOM = 0.01  # for each group of constants that is moved
MOST_FILLINGS, WORTH_FILLING = 4, 0.03
NO_CHANGE = 0.0005  # of the cycles: a move that makes less is not worth assembling a program for
FEW_TRIES, MOST_TRIES = 4, 24  # of splits for each kind of op

Measure = Callable[[Placement], Profile]


def most_temporary_bytes(profile: Profile) -> int:
    """On any tile. They are all that a lower memory proportion can shrink."""
    return int(profile.memory.by_kind["temporary"].max())


class Outcome(NamedTuple):
    placement: Placement
    profile: Profile

    @property
    def is_near_miss(self) -> bool:
        limit = self.placement.planner.target.bytes_per_tile
        return limit < self.profile.max_tile_bytes < WITHIN_REACH * limit


class Setting(NamedTuple):
    """What the phases of one search share."""

    starts: list[Outcome]
    measure: Measure  # assembles a whole program, so it judges phases and rounds, never a move
    budgets: dict[str, int]  # of single moves, for each objective
    is_small: bool  # so that every rule is worth a descent
    is_quick: bool  # so that each objective can try the other's plans
    keeps_constants: bool
    found: dict[object, Outcome]  # by each course, and from each start at lower proportions


class Phases:
    def __init__(self, goal: str, setting: Setting) -> None:
        self.setting, self._measure = setting, setting.measure
        self._for_memory, self._bounded = goal == "memory", goal != "cycles at any size"
        self.budget = setting.budgets["memory" if self._for_memory else "cycles"]

    def rank(self, outcome: Outcome) -> tuple[int, int]:
        """Lower is better. For cycles, a plan that fits beats any that does not."""
        if self.wants_memory(outcome):
            return outcome.profile.max_tile_bytes, outcome.profile.cycles
        return 0, outcome.profile.cycles

    def promise(self, outcome: Outcome) -> tuple[int, int]:
        """As `rank`, for a start whose Calls may yet be inlined."""
        size, cycles = self.rank(outcome)
        return size, cycles - call_cycles(outcome.profile).total()

    def wants_memory(self, outcome: Outcome) -> bool:
        return self._for_memory or (self._bounded and not outcome.profile.fits)

    def lower_proportion(self, start: Outcome) -> Outcome:
        """`start` must be a rule's own, since this plans afresh."""
        best, (schedule, planner) = start, (start.placement.schedule, start.placement.planner)
        temporaries = most_temporary_bytes(start.profile)
        size = planner.target.bytes_per_tile
        if (
            not self._for_memory
            and start.profile.max_tile_bytes - temporaries > WITHIN_REACH * size
        ):
            return start  # it would only be slower
        if start.placement in self.setting.found:
            return self.setting.found[start.placement]
        proportion = min(planner.memory_proportion, temporaries / size)
        for attempt in range(MOST_PROPORTIONS):
            proportion = float(f"{proportion * PROPORTION_STEP:.2g}")
            if not proportion or not self.wants_memory(best):
                break
            tighter = by_rule.place(
                schedule, planner.with_proportion(proportion), start.placement.rule
            )
            text = f"ops plan for a memory proportion of {proportion:g}"
            tried = self._better(start, tighter, Move(Kind.PROPORTION, (), text))
            if self.rank(tried) < self.rank(best):
                best = tried
            elif attempt:
                break
        if not best.profile.fits:  # so both objectives rank these alike
            self.setting.found[start.placement] = best
        return best

    def stream_late(self, start: Outcome) -> Outcome:
        changed = start.placement.copy()
        changed.late_inputs = True
        if changed.arrivals().keys() <= {None, *changed.schedule.nodes[:1]}:
            return start
        text = "each input is streamed in at its first use"
        inputs = tuple(changed.schedule.inputs.values())
        return self._better(start, changed, Move(Kind.LATE_INPUTS, inputs, text))

    def reorder(self, start: Outcome) -> Outcome:
        if (nodes := leanest_order(start.placement.schedule)) is None:
            return start
        changed = start.placement.copy()
        changed.schedule, changed.late_inputs = changed.schedule.reordered(nodes), True
        text = "the ops run in an order that holds less"
        return self._better(start, changed, Move(Kind.ORDER, (), text))

    def level(self, start: Outcome) -> Outcome:
        return min(start, self._levelled(start, math.inf), key=self.rank)

    def inline_with_room(self, start: Outcome) -> Outcome:
        """Where a few full tiles keep ops from having code of their own, level the tiles first."""
        groups = worth_inlining(start.placement, start.profile)
        if not groups:
            return start
        if (whole := self._inlined(start, groups)) is not start:
            return whole
        levelled = self._levelled(start, MOST_SLOWING_FOR_ROOM)
        return min(start, self.inline(levelled), key=self.rank)

    def _levelled(self, start: Outcome, most_slowing: float) -> Outcome:
        changed = start.placement.copy()
        level(Editor(changed), most_slowing)
        before = start.placement.layouts
        moved = tuple(each for each in before if before[each] is not changed.layouts[each])
        if not moved:
            return start
        text = f"{len(moved):,} constants are moved to the emptier tiles"
        return self._judged(start, changed, Move(Kind.LEVELLING, moved, text))

    def inline(self, start: Outcome) -> Outcome:
        """All Calls, or as many as bisection finds room for."""
        groups = worth_inlining(start.placement, start.profile)
        best, known, too_many, count = start, 0, len(groups) + 1, len(groups)
        while count > known:
            tried = self._inlined(start, groups[:count])
            if self.wants_memory(start):
                return tried
            if tried is start:
                too_many = count
            else:
                best, known = tried, count
            count = (known + too_many) // 2
        return best

    def _inlined(self, start: Outcome, groups: Sequence[Collection[Written]]) -> Outcome:
        changed = start.placement.copy()
        changed.inlined.update(*groups)
        text = f"{sum(map(len, groups)):,} ops have code of their own, and are no calls"
        return self._better(start, changed, Move(Kind.INLINING, (), text))

    def plan_chains(self, start: Outcome) -> Outcome:
        editor = Editor(start.placement.copy())
        move = best_chain(editor)
        return self._moved(start, editor, move) if move.options else start

    def partition(self, start: Outcome) -> Outcome:
        for graph in message_graphs(start.placement):
            try:
                moves = list(partition_moves(Editor(start.placement), graph))
            except Error:  # there is no partitioner, or a layout falls into too many boxes
                continue
            tried = [self._moved(start, Editor(start.placement.copy()), move) for move in moves]
            start = min(tried, key=self.rank)
        return start

    def _moved(self, start: Outcome, editor: Editor, move: Move) -> Outcome:
        cycles = editor.cycles
        try:
            editor.apply(move)
        except Error:  # an op refuses what follows from it
            return start
        if not self.wants_memory(start) and abs(cycles - editor.cycles) < NO_CHANGE * cycles:
            return start
        return self._better(start, editor.placement, move)

    def use_room(self, start: Outcome) -> Outcome:
        tries = MOST_TRIES if self.setting.is_quick else FEW_TRIES
        return self._within_limit(start, partial(Climber, tries=tries))

    def keep_copies(self, start: Outcome) -> Outcome:
        return self._within_limit(start, Keeper)

    def moves_with_copies(self, start: Outcome) -> Outcome:
        """A move may free memory by the way, which more copies can then have."""
        best = self.single_moves(start, keeping=True)
        freed = start.profile.max_tile_bytes - best.profile.max_tile_bytes
        is_much = freed > WORTH_FILLING * start.placement.planner.target.bytes_per_tile
        return self.keep_copies(best) if is_much else best

    def _within_limit(
        self, start: Outcome, kind: Callable[[Editor, int], Keeper | Climber]
    ) -> Outcome:
        """The ledger is an estimate. Where it was too hopeful, leave more to spare."""
        placement, size = start.placement.copy(), start.placement.planner.target.bytes_per_tile
        filler, spare = kind(Editor(placement), start.profile.max_tile_bytes), 0
        for _ in range(MOST_FILLINGS):
            move = filler.fill(size - spare if self._bounded else math.inf)
            if not move.options:
                break
            tried = self._judged(start, placement.copy(), move)
            if not self.wants_memory(tried):
                return min(start, tried, key=self.rank)
            spare = 2 * spare + tried.profile.max_tile_bytes - size
        return start

    def single_moves(self, start: Outcome, keeping: bool = False) -> Outcome:
        return self.descend(start, self.budget, keeping)[0]

    def descend(self, start: Outcome, budget: int, keeping: bool) -> tuple[Outcome, int]:
        """The best state that was judged, and the budget that is left."""
        placement, best, taken = start.placement.copy(), start.profile, 0
        descent = Descent(
            placement, self._for_memory, budget, best.max_tile_bytes, keeping, self._bounded
        )
        for _ in descent.rounds():
            profile = self._measure(placement)
            # The ledger is an estimate. Where it was too hopeful, take back the later moves.
            while self._bounded and best.fits and not profile.fits and not self._for_memory:
                descent.undo_to((taken + len(descent.taken)) // 2)
                profile = best if len(descent.taken) == taken else self._measure(placement)
            if self.rank(Outcome(placement, profile)) < self.rank(Outcome(placement, best)):
                best, taken = profile, len(descent.taken)
            descent.calibrate(profile.max_tile_bytes)
        descent.undo_to(taken)
        placement.gains += (gains := [each.gain for each in descent.taken])
        # A move is priced by its own ops, and the program as a whole has the last word.
        if rest := start.profile.cycles - best.cycles - sum(gain.cycles for gain in gains):
            text = "those moves change which ops are calls, or what the run waits for"
            placement.gains.append(Move(Kind.SIDE_EFFECTS, (), text).gain(rest, 0))
        return Outcome(placement, best), descent.budget

    def _better(self, start: Outcome, changed: Placement, move: Move) -> Outcome:
        return min(start, self._judged(start, changed, move), key=self.rank)

    def _judged(self, start: Outcome, changed: Placement, move: Move) -> Outcome:
        changed.planner.forget_unused()
        before, after = start.profile, self._measure(changed)
        is_for_memory = self.wants_memory(start) or move.kind is Kind.LEVELLING
        size = before.max_tile_bytes - after.max_tile_bytes if is_for_memory else 0
        changed.gains.append(move.gain(before.cycles - after.cycles, size))
        return Outcome(changed, after)
