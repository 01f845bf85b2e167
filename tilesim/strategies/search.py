"""The search strategy: start from the best rule, and keep the moves that pay."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilesim import catalog, limits
from tilesim.device.profile import Profile
from tilesim.errors import unknown
from tilesim.graph.planner import Planner
from tilesim.graph.schedule import Schedule
from tilesim.strategies import fixed
from tilesim.strategies.descent import Descent
from tilesim.strategies.placement import Placement

OBJECTIVES = ("cycles", "memory")
# A graph of a few ops gets enough moves to try pairs of them; a larger one a number for each op.
FEW_OPS = 12
MOVES_FOR_FEW_OPS = 200
LEAST_MOVES = 40
MOVES_FOR_EACH_OP = {"cycles": 0.5, "memory": 0.125}
MOST_MOVES = 5000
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

    def rank(self, profile: Profile) -> tuple[int, int]:
        """Lower is better. For cycles, a plan that fits beats any that does not."""
        counts = self.objective == "memory" or not profile.fits
        return profile.max_tile_bytes * counts, profile.cycles


def place(
    schedule: Schedule, planner: Planner, search: Search, measure: Callable[[Placement], Profile]
) -> Placement:
    """`measure` assembles a whole program. It judges the starts and a few rounds, never a move."""
    starts = {rule: fixed.place(schedule, planner, rule) for rule in reversed(catalog.RULES)}
    profiles = {rule: measure(placement) for rule, placement in starts.items()}
    budget = search.moves
    if budget is None:
        working = sum(bool(each.fragment.actions) for each in starts["unwind"].lowered.values())
        budget = min(LEAST_MOVES + round(MOVES_FOR_EACH_OP[search.objective] * working), MOST_MOVES)
        budget = MOVES_FOR_FEW_OPS if working <= FEW_OPS else budget

    results: list[tuple[tuple[int, int], int, Placement]] = []
    tried = set()
    for rule in sorted(starts, key=lambda rule: search.rank(profiles[rule])):
        placement, best = starts[rule], (search.rank(profiles[rule]), 0)
        layouts = tuple(placement.layouts[tensor].key for tensor in schedule.free)
        if results and (budget <= 0 or layouts in tried):
            continue
        tried.add(layouts)
        descent = Descent(
            placement, search.objective == "memory", budget, profiles[rule].max_tile_bytes
        )
        for _ in descent.rounds():
            profile = measure(placement)
            best = min(best, (search.rank(profile), len(descent.steps)))
            descent.calibrate(profile.max_tile_bytes)
            in_use = (each.fragment for start in starts.values() for each in start.lowered.values())
            planner.forget(in_use, beyond=MOST_REMEMBERED)
        descent.undo_to(best[1])
        _record(placement, descent, rule)
        results.append((best[0], len(results), placement))
        budget = descent.budget
    return min(results)[-1]


def _record(placement: Placement, descent: Descent, rule: str) -> None:
    placement.moves = [
        (step.move.subjects, f"Search: {step.move.text}, which {step.saving}.")
        for step in descent.steps
    ]
    for tensor, layout in descent.editor.first_layouts.items():
        changed = placement.layouts[tensor].key != layout.key
        placement.reasons[tensor] = _prefaced(placement.reasons[tensor], rule, changed)


def _prefaced(
    reasons: Callable[[], list[str]], rule: str, changed: bool
) -> Callable[[], list[str]]:
    if changed:
        return lambda: [f"The search chose its layout, in place of that from {rule!r}."]
    return lambda: [f"The search kept its layout from {rule!r}.", *reasons()]
