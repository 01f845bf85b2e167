"""The search strategy: start from the best rule, and keep the moves that pay."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

from tilesim.base import limits
from tilesim.base.errors import unknown
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.strategies.placement import Placement, Stated
from tilesim.strategies.rules import by_rule
from tilesim.strategies.search.bounds import rule_within
from tilesim.strategies.search.choose_rewrites import choose_rewrites
from tilesim.strategies.search.courses import COURSES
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
    placement = by_rule.place(schedule, planner, STARTS[0])
    first = Outcome(placement, measure(placement))
    if search.objective == "cycles" and search.moves != 0 and search.may_fuse:
        return _with_rewrites(search, first, measure)
    # `linear` is slow to plan, and for memory can often be ruled out after a few ops.
    is_put_off = search.objective == "memory" and len(schedule.nodes) > MANY_OPS
    best, profile = _searched(search, _starts(first, measure, is_put_off), measure)
    if is_put_off:
        linear = rule_within(placement, "linear", profile.max_tile_bytes)
        if linear is not None and measure(linear).max_tile_bytes < profile.max_tile_bytes:
            _record(linear, linear.layouts)
            return linear
    return best


def _starts(
    first: Outcome, measure: Measure, skips_linear: bool = False, to_beat: Outcome | None = None
) -> list[Outcome]:
    """The rules' distinct plans. Unless the search is quick, only those that can be of use."""
    schedule, planner = first.placement.schedule, first.placement.planner
    is_quick, size = _is_quick(first.placement), planner.target.bytes_per_tile

    def key(placement: Placement) -> Hashable:
        return tuple(placement.layouts[tensor].key for tensor in schedule.free)

    starts = {key(first.placement): first}
    for rule in STARTS[1:]:
        if rule == "linear" and skips_linear:
            continue
        most_bytes = most_cycles = math.inf
        if to_beat is not None and not is_quick:
            most_bytes = max(to_beat.profile.max_tile_bytes, size)
            most_cycles = to_beat.profile.cycles if to_beat.profile.fits else math.inf
        elif rule == "linear" and not is_quick:
            most_bytes = max(min(each.profile.max_tile_bytes for each in starts.values()), size)
        placement = rule_within(first.placement, rule, most_bytes, most_cycles)
        planner.forget_unused()
        if placement is not None and key(placement) not in starts:
            starts[key(placement)] = Outcome(placement, measure(placement))
    return list(starts.values())


def _searched(search: Search, starts: list[Outcome], measure: Measure) -> Outcome:
    phases = Phases(search.objective, _setting(search, starts, measure))
    start = min(starts, key=phases.rank)
    best = start if search.moves == 0 else COURSES[search.objective](phases, start)
    placement = best.placement.copy()
    first = next(each.placement for each in starts if each.placement.rule == placement.rule)
    _record(placement, first.layouts)
    return best._replace(placement=placement)


def _with_rewrites(search: Search, first: Outcome, measure: Measure) -> Placement:
    """The graph as it is gets a search too where that is quick, or where the other has failed."""
    trial = choose_rewrites(first, measure)
    if not trial.rewrites.made:
        return _searched(search, _starts(first, measure), measure).placement
    best = _searched(search, [trial.outcome], measure)
    best.placement.rewrites = trial.rewrites
    best.placement.gains[:0] = trial.gains()
    setting = _setting(search, [first], measure)
    rank = Phases(search.objective, setting).rank
    if (
        setting.is_quick
        or best.is_near_miss
        or rank(best) > min(map(rank, _starts(first, measure, to_beat=best)))
    ):
        best = min(best, _searched(search, _starts(first, measure), measure), key=rank)
    return best.placement


def _working_ops(placement: Placement) -> list[Node]:
    return [node for node, each in placement.lowered.items() if each.fragment.actions]


def _is_quick(placement: Placement) -> bool:
    has_few_tiles = placement.planner.target.tiles <= FEW_TILES
    return len(_working_ops(placement)) <= (OPS_ON_FEW_TILES if has_few_tiles else FEW_OPS)


def _setting(search: Search, starts: list[Outcome], measure: Measure) -> Setting:
    placement = starts[0].placement
    ops = _working_ops(placement)
    kinds = len({kind_of(node) for node in ops if not placement.is_added(node)})
    is_small, is_quick = len(ops) <= FEW_OPS, _is_quick(placement)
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
