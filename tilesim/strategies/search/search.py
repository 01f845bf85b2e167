"""The search strategy: start from the best rule, and keep the moves that pay."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from tilesim.base import limits
from tilesim.base.errors import unknown
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.fragment import Fragment
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.program.profile import Profile
from tilesim.strategies.placement import Placement, Stated
from tilesim.strategies.rules import by_rule
from tilesim.strategies.search.moves import kind_of
from tilesim.strategies.search.phases import Outcome, Phases

OBJECTIVES = ("cycles", "memory")
STARTS = ("unwind", "direct", "linear", "popart")
# A graph of a few ops gets enough moves to try pairs of them; a larger one gets a number for each
# kind of op, as twins move together.
FEW_OPS = 12
MOVES_FOR_FEW_OPS = 200
# On a chip of few tiles, this many ops are planned quickly enough to search for both objectives.
FEW_TILES, OPS_ON_FEW_TILES = 256, 100
LEAST_MOVES = {"cycles": 25, "memory": 12}
MOVES_FOR_EACH_KIND = {"cycles": 2.0, "memory": 0.6}
MOST_MOVES = 5000
MANY_OPS = 100
# A plan that needs over this many times a tile's memory is past saving.
WITHIN_REACH = 2


@dataclass(frozen=True)
class Search:
    """`moves` is the budget; by default it grows with the graph."""

    objective: str = "cycles"
    moves: int | None = None
    keeps_constants: bool = True  # whether copies of constants may stay on the tiles

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise unknown("search objective", self.objective, OBJECTIVES)
        if self.moves is not None:
            limits.integer(self.moves, "the search's budget of moves", 0)

    @property
    def name(self) -> str:
        if self.objective == "memory":
            return "search-memory"
        return "search" if self.keeps_constants else "search-layouts"


SEARCHES = {each.name: each for each in (Search(), Search(keeps_constants=False), Search("memory"))}


def place(
    schedule: Schedule, planner: Planner, search: Search, measure: Callable[[Placement], Profile]
) -> Placement:
    # `linear` is slow to plan, and for memory can often be ruled out after a few ops.
    is_put_off = search.objective == "memory" and len(schedule.nodes) > MANY_OPS
    starts: dict[Hashable, Outcome] = {}
    for rule in STARTS:
        if rule == "linear" and is_put_off:
            continue
        placement = by_rule.place(schedule, planner, rule)
        key = tuple(placement.layouts[tensor].key for tensor in schedule.free)
        if key not in starts:
            starts[key] = Outcome(placement, measure(placement))
    best, profile = _Course(search, list(starts.values()), measure).best()
    first_layouts = {each.placement.rule: each.placement.layouts for each in starts.values()}
    if is_put_off and (linear := _linear_within(schedule, planner, profile.max_tile_bytes)):
        first_layouts["linear"] = linear.layouts
        if measure(linear).max_tile_bytes < profile.max_tile_bytes:
            best = linear
    _record(best, dict(first_layouts[best.rule]))
    return best


class _TooLarge(Exception):
    pass


def _linear_within(schedule: Schedule, planner: Planner, limit: int) -> Placement | None:
    """None once the constants and one op's variables, spread evenly, are over the limit."""
    target, constants = planner.target, schedule.read.intersection(schedule.graph.constants)
    room = (limit - target.reserved_bytes) * target.all_tiles
    room -= sum(each.size * each.dtype.itemsize for each in constants)

    def watch(fragment: Fragment) -> None:
        if fragment.actions and fragment.live_bytes[:-1].sum(axis=1).max(initial=0) > room:
            raise _TooLarge

    try:
        return by_rule.place(schedule, planner, "linear", watch=watch)
    except _TooLarge:
        return None


class _Course:
    """The order of the phases. Where planning is quick, each objective tries the other's too."""

    def __init__(
        self, search: Search, starts: list[Outcome], measure: Callable[[Placement], Profile]
    ) -> None:
        self._search, self._starts = search, starts
        self._cycles, self._memory = Phases("cycles", measure), Phases("memory", measure)
        self._unbounded = Phases("cycles", measure, bounded=False)
        placement = starts[0].placement
        ops, tiles = len(_working_ops(placement)), placement.planner.target.tiles
        self._is_small = ops <= FEW_OPS
        self._is_quick = self._is_small or (ops <= OPS_ON_FEW_TILES and tiles <= FEW_TILES)

    def best(self) -> Outcome:
        phases = self._memory if self._search.objective == "memory" else self._cycles
        if self._search.moves == 0:
            return min(self._starts, key=phases.rank)
        if phases is self._cycles:
            return self._fastest()
        if self._is_quick and self._is_near_miss(self._without_kept_copies):
            # Speeding the leanest plan up can make it leaner still.
            return min(self._leanest, self._fastest(), key=phases.rank)
        return self._leanest

    def _fastest(self) -> Outcome:
        fastest = self._without_kept_copies
        if self._is_quick and self._is_near_miss(fastest):
            fastest = self._rescued(fastest, self._leanest)
        if not fastest.profile.fits or not self._search.keeps_constants:
            return fastest
        return self._with_kept_copies(fastest)

    @functools.cached_property
    def _without_kept_copies(self) -> Outcome:
        phases = self._cycles
        best = self._from_rules(phases, lambda start: self._sped_up(self._slimmed(phases, start)))
        return self._rescued(best, self._lean) if self._is_near_miss(best) else best

    @functools.cached_property
    def _lean(self) -> Outcome:
        return self._from_rules(self._memory, functools.partial(self._slimmed, self._memory))

    def _is_near_miss(self, outcome: Outcome) -> bool:
        limit = outcome.placement.planner.target.bytes_per_tile
        return limit < outcome.profile.max_tile_bytes < WITHIN_REACH * limit

    def _rescued(self, miss: Outcome, lean: Outcome) -> Outcome:
        if lean.profile.fits:
            return self._descended(self._cycles, self._sped_up(lean), keeping=False)
        return min(miss, lean, key=self._cycles.rank)

    def _with_kept_copies(self, start: Outcome) -> Outcome:
        return self._descended(self._cycles, start, keeping=True)

    @functools.cached_property
    def _leanest(self) -> Outcome:
        phases, best = self._memory, self._lean
        if self._is_quick:
            starts = [fast := self._without_kept_copies]
            if fast.profile.fits:
                starts.append(self._with_kept_copies(fast))
            elif self._is_near_miss(fast):
                starts += self._as_if_with_room()
            for start in starts:
                best = min(best, self._descended(phases, start, keeping=False), key=phases.rank)
        return phases.inline(best)

    def _as_if_with_room(self) -> list[Outcome]:
        """Fast plans copy little, so they are good starts even where they are too large."""
        phases = self._unbounded
        fast = self._from_rules(phases, lambda start: phases.plan_chains(phases.inline(start)))
        if not self._search.keeps_constants:
            return [fast]
        return [fast, self._descended(phases, fast, keeping=True)]

    def _slimmed(self, phases: Phases, outcome: Outcome) -> Outcome:
        for phase in (phases.lower_proportion, phases.stream_late, phases.reorder):
            if phases.wants_memory(outcome):
                outcome = phase(outcome)
        return outcome

    def _sped_up(self, outcome: Outcome) -> Outcome:
        if not outcome.profile.fits:
            return outcome
        return self._cycles.plan_chains(self._cycles.inline_with_room(outcome))

    def _from_rules(self, phases: Phases, prepare: Callable[[Outcome], Outcome]) -> Outcome:
        """Descend from the best rule, and on a small graph from others while the budget lasts."""
        outcomes = sorted(self._starts, key=phases.promise)
        budget = self._budget(phases)
        for position, start in enumerate(outcomes):
            if position == 0 or (self._is_small and budget > 0):
                outcomes[position], budget = phases.descend(prepare(start), budget, keeping=False)
        best = min(outcomes, key=phases.rank)
        # Last, because it fits the constants around whatever else the tiles then hold.
        return phases.level(best) if phases.wants_memory(best) else best

    def _descended(self, phases: Phases, start: Outcome, keeping: bool) -> Outcome:
        return phases.descend(start, self._budget(phases), keeping)[0]

    def _budget(self, phases: Phases) -> int:
        if self._search.moves is not None:
            return self._search.moves
        if self._is_small:
            return MOVES_FOR_FEW_OPS
        placement = self._starts[0].placement
        kinds = {kind_of(node) for node in _working_ops(placement) if not placement.is_added(node)}
        objective = "memory" if phases is self._memory else "cycles"
        moves = LEAST_MOVES[objective] + round(MOVES_FOR_EACH_KIND[objective] * len(kinds))
        return min(moves, MOST_MOVES)


def _working_ops(placement: Placement) -> list[Node]:
    return [node for node, each in placement.lowered.items() if each.fragment.actions]


def _record(placement: Placement, first_layouts: dict[Tensor, Layout]) -> None:
    for tensor, layout in first_layouts.items():
        if tensor in placement.schedule.graph.pinned:
            continue
        if placement.layouts[tensor].key == layout.key:
            sentence = f"The search kept its layout from {placement.rule!r}."
            placement.reasons[tensor] = Stated(sentence, placement.reasons[tensor])
        else:
            sentence = f"The search chose its layout, in place of that from {placement.rule!r}."
            placement.reasons[tensor] = Stated(sentence)
