"""A plan in the Chrome trace event format."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tilesim.program.profile import StepProfile
from tilesim.reports.spans import in_time, spans
from tilesim.vocabulary import PHASES, work_text

if TYPE_CHECKING:
    from tilesim.compiler.plan import Plan

PROCESS = 1
MOST_REPEATS = 20_000
TRACKS = {**{phase: style.label for phase, style in PHASES.items()}, "host": "Host streams"}
THREADS = {phase: thread for thread, phase in enumerate(TRACKS, start=1)}


def chrome_trace(plan: Plan) -> dict[str, Any]:
    """A track for each phase, one for host streams, and a counter of live memory."""
    target, profile = plan.target, plan.profile
    live = {kind: held.tolist() for kind, held in profile.memory.live_totals().items()}
    events = [_metadata("process_name", 0, name=f"{target.name}, {plan.strategy}")]
    for phase, thread in THREADS.items():
        events.append(_metadata("thread_name", thread, name=TRACKS[phase]))
        events.append(_metadata("thread_sort_index", thread, sort_index=thread))
    now = 0  # in nanoseconds
    for step in in_time(profile, MOST_REPEATS):
        held = {kind: sizes[step.index] for kind, sizes in live.items()}
        events.append(
            {"name": "Live bytes", "ph": "C", "pid": PROCESS, "ts": now / 1000, "args": held}
        )
        for phase, cycles in spans(step):
            nanoseconds = cycles / target.clock_ghz
            events.append(
                {
                    "name": _name(step),
                    "cat": phase,
                    "ph": "X",
                    "pid": PROCESS,
                    "tid": THREADS[phase],
                    "ts": now / 1000,
                    "dur": nanoseconds / 1000,
                    "args": _details(step, cycles),
                }
            )
            # Viewers round to nanoseconds, and would see neighbours overlap without this.
            now += math.ceil(nanoseconds)
    return {
        "traceEvents": events,
        "displayTimeUnit": "ns",
        "otherData": {
            "target": target.name,
            "tiles": target.tiles,
            "clock_ghz": target.clock_ghz,
            "strategy": plan.strategy,
            **vars(plan.options),
            "note": "Cycles are estimates.",
        },
    }


def _metadata(what: str, thread: int, **values: Any) -> dict[str, Any]:
    return {"name": what, "ph": "M", "pid": PROCESS, "tid": thread, "args": values}


def _name(step: StepProfile) -> str:
    name = f"copy for {work_text(step)}" if step.kind == "copy" else work_text(step)
    return f"{name}, {step.times:,} times" if step.times > 1 else name


def _details(step: StepProfile, cycles: int) -> dict[str, Any]:
    moved = {"tensors": list(step.tensors), "bytes": step.bytes} if step.tensors else {}
    place = {"scope": step.scope, "part": step.part, "times": step.times}
    return {"step": step.index, "kind": step.kind, "cycles": cycles, **place, **moved}
