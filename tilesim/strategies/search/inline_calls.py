"""Which ops should have code of their own, and so save a Call's copies in and out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from tilesim.graph.context import Written
from tilesim.program.calls import CallPart
from tilesim.program.profile import Profile
from tilesim.strategies.placement import Placement

_CALL_PARTS = frozenset(CallPart)


def call_cycles(profile: Profile) -> Counter[Written]:
    """What each op spends on copying into and out of its function."""
    cycles: Counter[Written] = Counter()
    for purpose, busy in profile.timing.busy():
        if purpose.part in _CALL_PARTS:
            cycles[Written(purpose.op, purpose.name)] += busy
    return cycles


def worth_inlining(placement: Placement, profile: Profile) -> list[set[Written]]:
    """The ops that share each function, with those first that save most for a byte of code."""
    copying = call_cycles(profile)
    fragments = defaultdict(list)
    for node in placement.schedule.nodes:
        if (function := placement.function_of(node)) and copying[node.written]:
            fragments[function, node.written].append(placement.lowered[node].fragment)
    sharers: dict[Hashable, set[Written]] = defaultdict(set)
    worth: dict[Hashable, float] = {}
    for (function, written), own in fragments.items():
        key = tuple(fragment for fragment in own if fragment.actions)
        sharers[key].add(function)
        worth[key] = copying[written] / (1 + sum(each.code_bytes.max() for each in key))
    return [sharers[key] for key in sorted(worth, key=lambda each: -worth[each])]
