"""The search strategy: start from the best rule, and keep the moves that pay."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilesim import limits
from tilesim.errors import unknown
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.program.profile import Profile
from tilesim.strategies.placement import Placement, Stated
from tilesim.strategies.rules import placing
from tilesim.strategies.search.descent import Descent
from tilesim.strategies.search.moves import kind_of

OBJECTIVES = ("cycles", "memory")
STARTS = ("unwind", "direct", "linear", "popart")
# A graph of a few ops gets enough moves to try pairs of them; a larger one gets a number for each
# kind of op, as twins move together.
FEW_OPS = 12
MOVES_FOR_FEW_OPS = 200
LEAST_MOVES = 25
MOVES_FOR_EACH_KIND = {"cycles": 2.0, "memory": 0.6}
MOST_MOVES = 5000
# A plan that needs over this many times a tile's memory is past saving.
WITHIN_REACH = 2
# Pieces of planning, which take about 100 kB each on 1,472 tiles.
MOST_REMEMBERED = 5000


@dataclass(frozen=True)
class Search:
    """`moves` is the budget; by default it grows with the graph."""

    objective: str = "cycles"
    moves: int | None = None

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise unknown("search objective", self.objective, OBJECTIVES)
        if self.moves is not None:
            limits.integer(self.moves, "the search's budget of moves", 0)

    @property
    def name(self) -> str:
        return "search" if self.objective == "cycles" else "search-memory"

    @property
    def other_objective(self) -> str:
        return "memory" if self.objective == "cycles" else "cycles"

    def rank(self, profile: Profile) -> tuple[int, int]:
        """Lower is better. For cycles, a plan that fits beats any that does not."""
        if self.objective == "cycles" and profile.fits:
            return 0, profile.cycles
        return profile.max_tile_bytes, profile.cycles


def place(
    schedule: Schedule, planner: Planner, search: Search, measure: Callable[[Placement], Profile]
) -> Placement:
    """`measure` assembles a whole program. It judges the starts and a few rounds, never a move."""
    best = _from_rules(schedule, planner, search, measure)
    if search.objective == "cycles":
        limit = planner.target.bytes_per_tile
        detour = limit < best.profile.max_tile_bytes < WITHIN_REACH * limit
    else:
        detour = len(_working_ops(best.placement)) <= FEW_OPS
    if detour and search.moves != 0:
        # The other objective may lead out of a corner that this one is stuck in.
        other = replace(search, objective=search.other_objective)
        start = _from_rules(schedule, planner, other, measure)
        second, _ = _descend(start, search, _budget(search, start.placement), measure, [best])
        best = min(best, second, key=lambda each: search.rank(each.profile))
    _record(best)
    return best.placement


class _Outcome(NamedTuple):
    placement: Placement
    profile: Profile
    rule: str
    first_layouts: dict[Tensor, Layout]


def _from_rules(
    schedule: Schedule, planner: Planner, search: Search, measure: Callable[[Placement], Profile]
) -> _Outcome:
    """Descend from the best rule, and from the others while the budget lasts."""
    starts: dict[Hashable, _Outcome] = {}
    for rule in STARTS:
        placement = placing.place(schedule, planner, rule)
        key = tuple(placement.layouts[tensor].key for tensor in schedule.free)
        if key not in starts:
            starts[key] = _Outcome(placement, measure(placement), rule, dict(placement.layouts))
    outcomes = sorted(starts.values(), key=lambda each: search.rank(each.profile))
    budget = _budget(search, outcomes[0].placement)
    for position, start in enumerate(outcomes):
        if budget > 0:
            outcomes[position], budget = _descend(start, search, budget, measure, outcomes)
    return min(outcomes, key=lambda each: search.rank(each.profile))


def _descend(
    start: _Outcome,
    search: Search,
    budget: int,
    measure: Callable[[Placement], Profile],
    others: list[_Outcome],
) -> tuple[_Outcome, int]:
    """The best state that was judged, and the budget that is left."""
    placement, best, taken = start.placement, start.profile, 0
    descent = Descent(placement, search.objective == "memory", budget, best.max_tile_bytes)
    for _ in descent.rounds():
        profile = measure(placement)
        if search.rank(profile) < search.rank(best):
            best, taken = profile, len(descent.taken)
        descent.calibrate(profile.max_tile_bytes)
        lowered = (
            each for outcome in (start, *others) for each in outcome.placement.lowered.values()
        )
        placement.planner.forget((each.fragment for each in lowered), beyond=MOST_REMEMBERED)
    descent.undo_to(taken)
    placement.moves += [
        (each.move.subjects, f"Search: {each.move.text}, which {each.saving}.")
        for each in descent.taken
    ]
    return start._replace(profile=best), descent.budget


def _budget(search: Search, placement: Placement) -> int:
    if search.moves is not None:
        return search.moves
    working = _working_ops(placement)
    if len(working) <= FEW_OPS:
        return MOVES_FOR_FEW_OPS
    kinds = len({kind_of(node) for node in working if not placement.is_added(node)})
    return min(LEAST_MOVES + round(MOVES_FOR_EACH_KIND[search.objective] * kinds), MOST_MOVES)


def _working_ops(placement: Placement) -> list[Node]:
    return [node for node, each in placement.lowered.items() if each.fragment.actions]


def _record(outcome: _Outcome) -> None:
    placement = outcome.placement
    for tensor, layout in outcome.first_layouts.items():
        if tensor in placement.schedule.graph.pinned:
            continue
        if placement.layouts[tensor].key == layout.key:
            sentence = f"The search kept its layout from {outcome.rule!r}."
            placement.reasons[tensor] = Stated(sentence, placement.reasons[tensor])
        else:
            sentence = f"The search chose its layout, in place of that from {outcome.rule!r}."
            placement.reasons[tensor] = Stated(sentence)
