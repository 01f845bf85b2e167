"""A plan in the Chrome trace event format."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tilesim.reports.chips_trace import ChipsTrace
from tilesim.reports.spans import in_time, spans
from tilesim.reports.trace_events import (
    THREADS,
    TRACKS,
    Event,
    details,
    live_bytes,
    metadata,
    step_name,
    track,
)

if TYPE_CHECKING:
    from tilesim.compiler.plan import Plan

PROCESS = 1
MOST_REPEATS = 20_000
# A pipeline's beats are alike, so few of them are worth their size.
MOST_REPEATS_ON_CHIPS = 5000


def chrome_trace(plan: Plan) -> dict[str, Any]:
    """For each chip, a track for each phase, one for host streams, and a counter of live memory."""
    target = plan.target
    if target.chips > 1:
        events = ChipsTrace(plan.profile, target, MOST_REPEATS_ON_CHIPS).events()
    else:
        events = _on_one_chip(plan)
    return {
        "traceEvents": list(events),
        "displayTimeUnit": "ns",
        "otherData": {
            "target": target.name,
            "tiles": target.tiles,
            **({"chips": target.chips} if target.chips > 1 else {}),
            "clock_ghz": target.clock_ghz,
            "strategy": plan.strategy,
            **vars(plan.options),
            "note": "Cycles are estimates.",
        },
    }


def _on_one_chip(plan: Plan) -> Iterator[Event]:
    target, profile = plan.target, plan.profile
    live = {kind: held.tolist() for kind, held in profile.memory.live_totals().items()}
    yield metadata("process_name", PROCESS, 0, name=f"{target.name}, {plan.strategy}")
    for phase, thread in THREADS.items():
        yield from track(PROCESS, thread, TRACKS[phase])
    now = 0  # in nanoseconds
    for step in in_time(profile, MOST_REPEATS):
        yield live_bytes(PROCESS, now, {kind: sizes[step.index] for kind, sizes in live.items()})
        for phase, cycles in spans(step):
            nanoseconds = cycles / target.clock_ghz
            yield {
                "name": step_name(step),
                "cat": phase,
                "ph": "X",
                "pid": PROCESS,
                "tid": THREADS[phase],
                "ts": now / 1000,
                "dur": nanoseconds / 1000,
                "args": details(step, cycles),
            }
            # Viewers round to nanoseconds, and would see neighbours overlap without this.
            now += math.ceil(nanoseconds)
