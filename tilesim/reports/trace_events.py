"""What the events of all traces have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilesim.display.vocabulary import PHASES
from tilesim.program.profile import StepProfile

Event = dict[str, Any]

TRACKS = {**{phase: style.label for phase, style in PHASES.items()}, "host": "Host streams"}
THREADS = {phase: thread for thread, phase in enumerate(TRACKS, start=1)}


def metadata(what: str, process: int, thread: int, **values: Any) -> Event:
    return {"name": what, "ph": "M", "pid": process, "tid": thread, "args": values}


def track(process: int, thread: int, name: str) -> list[Event]:
    return [
        metadata("thread_name", process, thread, name=name),
        metadata("thread_sort_index", process, thread, sort_index=thread),
    ]


def live_bytes(process: int, nanoseconds: int, held: Mapping[str, int]) -> Event:
    return {"name": "Live bytes", "ph": "C", "pid": process, "ts": nanoseconds / 1000, "args": held}


def step_name(step: StepProfile) -> str:
    if step.kind == "link":
        return step.text
    name = f"copy for {step.work_text}" if step.kind == "copy" else step.work_text
    return f"{name}, {step.times:,} times" if step.times > 1 else name


def details(step: StepProfile, cycles: int) -> dict[str, Any]:
    moved = {"tensors": list(step.tensors), "bytes": step.bytes} if step.tensors else {}
    place = {"scope": step.scope, "part": step.part, "times": step.times}
    return {"step": step.index, "kind": step.kind, "cycles": cycles, **place, **moved}
