"""The order of a search's phases, for each objective."""

from __future__ import annotations

from collections.abc import Callable

from tilesim.strategies.gains import Kind
from tilesim.strategies.search.phases import Outcome, Phases

Phase = Callable[[Phases, Outcome], Outcome]
Condition = Callable[[Phases, Outcome], bool]


def _course(goal: str, *course: Phase) -> Phase:
    """Phases in their order. As a phase of another course it gives its plan, found only once."""

    def plan(caller: Phases, start: Outcome) -> Outcome:
        if course not in (found := caller.setting.found):
            found[course] = _when([], *course)(Phases(goal, caller.setting), start)
        return found[course]

    return plan


def _when(conditions: list[Condition], *course: Phase) -> Phase:
    def run(phases: Phases, outcome: Outcome) -> Outcome:
        if all(holds(phases, outcome) for holds in conditions):
            for phase in course:
                outcome = phase(phases, outcome)
        return outcome

    return run


def _or_else(*course: Phase) -> Phase:
    return lambda phases, best: min(best, _when([], *course)(phases, best), key=phases.rank)


def _from_rules(*preparation: Phase) -> Phase:
    """Descend from the best rule, and on a small graph from others while the budget lasts."""

    def phase(phases: Phases, _: Outcome) -> Outcome:
        outcomes, budget = sorted(phases.setting.starts, key=phases.promise), phases.budget
        for position, start in enumerate(outcomes):
            if position == 0 or (phases.setting.is_small and budget > 0):
                prepared = _when([], *preparation)(phases, start)
                outcomes[position], budget = phases.descend(prepared, budget, keeping=False)
        return min(outcomes, key=phases.rank)

    return phase


def _of(course: Phase, holds: Condition) -> Condition:
    return lambda phases, outcome: holds(phases, course(phases, outcome))


def _fits(_: Phases, outcome: Outcome) -> bool:
    return outcome.profile.fits


def _near_miss(_: Phases, outcome: Outcome) -> bool:
    return outcome.is_near_miss


def _was_squeezed(_: Phases, outcome: Outcome) -> bool:
    return any(
        gain.bytes > 0 and gain.kind is not Kind.LEVELLING for gain in outcome.placement.gains
    )


def _is_quick(phases: Phases, _: Outcome) -> bool:
    return phases.setting.is_quick


def _may_keep(phases: Phases, _: Outcome) -> bool:
    return phases.setting.keeps_constants


_SLIM = [
    _when([Phases.wants_memory], phase)
    for phase in (Phases.lower_proportion, Phases.stream_late, Phases.reorder)
]
_SPEED_UP = _when([_fits], Phases.inline_with_room, Phases.use_room, Phases.plan_chains)
# After the single moves, because it fits the constants around whatever else the tiles then hold.
_LEVEL = _when([Phases.wants_memory], Phases.level)
_RELAX = _when([], Phases.inline, Phases.use_room, Phases.inline, Phases.single_moves)
_RESCUE = _when([_fits], _SPEED_UP, Phases.single_moves)
_KEEP = _when(
    [],
    Phases.keep_copies,
    _when([_was_squeezed], Phases.use_room),
    Phases.moves_with_copies,
)

_LEAN = _course("memory", _from_rules(*_SLIM, Phases.partition), _LEVEL)
_FAST = _course(
    "cycles",
    _from_rules(*_SLIM, _SPEED_UP, Phases.partition),
    _LEVEL,
    _when([_near_miss], _or_else(_LEAN, _RESCUE)),
)
_ROOMY = _course("cycles at any size", _from_rules(Phases.inline, Phases.plan_chains))
_ROOMY_KEPT = _course("cycles at any size", _ROOMY, _KEEP)
# Fast plans copy little, so they are good starts for memory, even where they are too large.
_FROM_FAST_PLANS = [
    _or_else(_FAST, Phases.single_moves),
    _when([_of(_FAST, _fits)], _or_else(_course("cycles", _FAST, _KEEP), Phases.single_moves)),
    _when([_of(_FAST, _near_miss)], _or_else(_ROOMY, Phases.single_moves)),
    _when([_of(_FAST, _near_miss), _may_keep], _or_else(_ROOMY_KEPT, Phases.single_moves)),
]
_LEANEST = _course("memory", _LEAN, _when([_is_quick], *_FROM_FAST_PLANS), Phases.inline)
_LAST_RESORT = _when([_is_quick, _near_miss], _or_else(_LEANEST, _RESCUE))
_FASTEST = _course(
    "cycles",
    _FAST,
    _LAST_RESORT,
    _when([_fits, _was_squeezed], _RELAX),
    _when([_fits, _may_keep], _KEEP),
)
# Speeding the leanest plan up can make it leaner still.
_SPED_UP = _when([_is_quick, _of(_FAST, _near_miss)], _or_else(_FASTEST))
COURSES = {"cycles": _FASTEST, "memory": _course("memory", _LEANEST, _SPED_UP)}
