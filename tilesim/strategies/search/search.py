"""The search strategy: start from the best rule, and keep the moves that pay."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from tilesim.base import limits
from tilesim.base.errors import unknown
from tilesim.graph.tensor import Tensor
from tilesim.layouts import Layout
from tilesim.lowering.fragment import Fragment
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.strategies.placement import Placement, Stated
from tilesim.strategies.rules import by_rule
from tilesim.strategies.search.choose_rewrites import choose_rewrites
from tilesim.strategies.search.courses import COURSES, WITHIN_REACH
from tilesim.strategies.search.moves import kind_of
from tilesim.strategies.search.phases import Measure, Outcome, Phases, Setting

STARTS = ("unwind", "direct", "linear", "popart")
# A graph of a few ops gets enough moves to try pairs of them; a larger one gets a number for each
# kind of op, as twins move together.
FEW_OPS = 12
MOVES_FOR_FEW_OPS = 200
# On a chip of few tiles, this many ops are planned quickly enough to search for both objectives.
FEW_TILES, OPS_ON_FEW_TILES = 256, 100
MOVES = {"cycles": (25, 2.0), "memory": (12, 0.6)}  # at least, and for each kind of op
MOST_MOVES = 5000
MANY_OPS = 100


@dataclass(frozen=True)
class Search:
    """`moves` is the budget; by default it grows with the graph."""

    objective: str = "cycles"
    moves: int | None = None
    keeps_constants: bool = True  # whether copies of constants may stay on the tiles
    fuses: bool | None = None  # whether it may change the graph; by default, if it keeps constants

    def __post_init__(self) -> None:
        if self.objective not in COURSES:
            raise unknown("search objective", self.objective, COURSES)
        if self.moves is not None:
            limits.integer(self.moves, "the search's budget of moves", 0)

    @property
    def may_fuse(self) -> bool:
        return self.keeps_constants if self.fuses is None else self.fuses

    @property
    def name(self) -> str:
        if self.objective == "memory":
            return "search-memory"
        return "search" if self.keeps_constants or self.may_fuse else "search-layouts"


SEARCHES = {each.name: each for each in (Search(), Search(keeps_constants=False), Search("memory"))}


def place(schedule: Schedule, planner: Planner, search: Search, measure: Measure) -> Placement:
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
    if search.objective == "cycles" and search.moves != 0 and search.may_fuse:
        return _with_rewrites(search, list(starts.values()), measure)
    best, profile = _searched(search, list(starts.values()), measure)
    linear = _linear_within(schedule, planner, profile.max_tile_bytes) if is_put_off else None
    if linear is not None and measure(linear).max_tile_bytes < profile.max_tile_bytes:
        _record(linear, linear.layouts)
        return linear
    return best


def _searched(search: Search, starts: list[Outcome], measure: Measure) -> Outcome:
    phases = Phases(search.objective, _setting(search, starts, measure))
    start = min(starts, key=phases.rank)
    best = start if search.moves == 0 else COURSES[search.objective](phases, start)
    placement = best.placement.copy()
    first = next(each.placement for each in starts if each.placement.rule == placement.rule)
    _record(placement, first.layouts)
    return best._replace(placement=placement)


def _with_rewrites(search: Search, starts: list[Outcome], measure: Measure) -> Placement:
    """The graph as it is gets a search too where that is quick, or where the other has failed."""
    trial = choose_rewrites(starts[0], measure)
    if not trial.rewrites.made:
        return _searched(search, starts, measure).placement
    best = _searched(search, [trial.outcome], measure)
    best.placement.rewrites = trial.rewrites
    best.placement.gains[:0] = trial.gains()
    setting = _setting(search, starts, measure)
    rank = Phases(search.objective, setting).rank
    is_hopeful = (
        best.profile.max_tile_bytes
        < WITHIN_REACH * starts[0].placement.planner.target.bytes_per_tile
    )
    has_failed = rank(best) > min(map(rank, starts)) or (is_hopeful and not best.profile.fits)
    if setting.is_quick or has_failed:
        best = min(best, _searched(search, starts, measure), key=rank)
    return best.placement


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


def _setting(search: Search, starts: list[Outcome], measure: Measure) -> Setting:
    placement, tiles = starts[0].placement, starts[0].placement.planner.target.tiles
    ops = [node for node, each in placement.lowered.items() if each.fragment.actions]
    kinds = len({kind_of(node) for node in ops if not placement.is_added(node)})
    is_small = len(ops) <= FEW_OPS
    is_quick = is_small or (len(ops) <= OPS_ON_FEW_TILES and tiles <= FEW_TILES)
    budgets = {key: min(least + round(n * kinds), MOST_MOVES) for key, (least, n) in MOVES.items()}
    if is_small or search.moves is not None:
        budgets = dict.fromkeys(COURSES, search.moves or MOVES_FOR_FEW_OPS)
    return Setting(starts, measure, budgets, is_small, is_quick, search.keeps_constants, {})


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
