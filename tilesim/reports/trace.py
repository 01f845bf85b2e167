"""A plan in the Chrome trace event format: a process for each chip, and one for the links."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tilesim.compiler.plan import Plan
from tilesim.display.vocabulary import micro_batches_text
from tilesim.program.clock import HOST, Beats, Clock, Slot, Stretch, Work
from tilesim.program.profile import StepProfile
from tilesim.reports.spans import Span, has_long_loops, spans, steps_in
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

FIRST_PROCESS = 1
STAGES_THREAD = len(THREADS) + 1
# The kinds of step that have a track of their own, with its thread and its name.
OFF_CHIP = {
    "collective": (STAGES_THREAD + 1, "Collectives"),
    **dict.fromkeys(["prefetch", "fetch", "store"], (STAGES_THREAD + 2, "Streaming Memory")),
}
MOST_REPEATS = 20_000
# A pipeline's beats are alike, so few of them are worth their size.
MOST_REPEATS_IN_BEATS = 5000


def chrome_trace(plan: Plan) -> dict[str, Any]:
    """For each chip, a track for each phase, one for host streams, and a counter of live memory."""
    target = plan.target
    return {
        "traceEvents": list(_Trace(plan).events()),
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


class _Trace:
    """Times are cycles from the start of the run until they are written down."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._profile, target = plan, plan.profile, plan.profile.target
        self._table, self._line = plan.profile.timing.with_streams, Clock()
        self._links_process = FIRST_PROCESS + target.chips
        most = MOST_REPEATS if self._table.beats is None else MOST_REPEATS_IN_BEATS
        self._is_merged = has_long_loops(plan.profile, most)
        self._is_whole = sum(step.times - 1 for step in plan.profile.steps) <= most
        self._live = {
            chip.chip: plan.profile.memory.live_totals(target.tiles_of(chip.chip))
            for chip in plan.profile.chips
            if chip.used
        }
        routes = {(x.from_chip, x.chip) for x in plan.profile.steps if x.kind == "link"}
        self._link_threads = {route: thread for thread, route in enumerate(sorted(routes), 1)}

    def events(self) -> Iterator[Event]:
        yield from self._tracks()
        for slot in self._table.slots:
            if isinstance(slot.inner, Beats):
                yield from self._pipeline(slot.inner, slot.start)
            else:
                yield from self._steps([slot], 0)

    def _tracks(self) -> Iterator[Event]:
        target, kinds = self._profile.target, {step.kind for step in self._profile.steps}
        for chip in self._live:
            process, alone = FIRST_PROCESS + chip, f"{target.name}, {self._plan.strategy}"
            name = f"Chip {chip}" if target.chips > 1 else alone
            yield metadata("process_name", process, 0, name=name)
            for phase, thread in THREADS.items():
                yield from track(process, thread, TRACKS[phase])
            for thread, row in sorted({OFF_CHIP[kind] for kind in kinds & OFF_CHIP.keys()}):
                yield from track(process, thread, row)
            if self._table.beats is not None:
                yield from track(process, STAGES_THREAD, "Stages")
        if self._link_threads:
            yield metadata("process_name", self._links_process, 0, name="Links")
        for (sender, receiver), thread in self._link_threads.items():
            yield from track(self._links_process, thread, f"Chip {sender} to chip {receiver}")

    def _pipeline(self, beats: Beats[int], start: int) -> Iterator[Event]:
        """Equal beats one by one; or, if they are too many, the first and then the rest as one."""
        for stretch in beats.stretches:
            singles = stretch.beats if self._is_whole else 1
            parts = [*((beat, 1) for beat in range(singles)), (singles, stretch.beats - singles)]
            for beat, times in parts:
                now = start + stretch.start + beat * stretch.beat_cycles
                for stage in stretch.stages if times else ():
                    yield from self._stage(
                        beats, stretch, stage, stretch.first_beat + beat, times, now
                    )

    def _stage(
        self, beats: Beats[int], stretch: Stretch, stage: int, beat: int, times: int, now: int
    ) -> Iterator[Event]:
        """A beat that stands for many has the shape of one, stretched to the length of all."""
        pipeline, slots = beats.pipeline, beats.slots(stretch, stage)
        chip, batches = pipeline.chips[stage], range(beat - stage, beat - stage + times)
        name = f"stage {stage}, {micro_batches_text(batches)}"
        facts = {"stage": stage, "micro_batch": batches[0], "times": times}
        # A long run has each stage's steps once, in the first of its busiest beats.
        busiest = max(stage, min(pipeline.count, len(pipeline.chips)) - 1)
        has_steps = self._is_whole or beat == busiest
        if slots:
            first, end = slots[0].start, slots[-1].start + slots[-1].work.cycles
            place, busy = (FIRST_PROCESS + chip, STAGES_THREAD), self._busy(slots, times)
            span = now + times * first, times * (end - first)
            yield self._slice(name, "stage", place, *span, {**facts, **busy})
            yield from self._steps(slots if has_steps else (), now)
        for link in beats.links[stage : stage + 1]:
            start = now + times * stretch.work_cycles
            if has_steps:
                yield from self._steps(link.slots, start)
            elif link.cycles:
                place = self._links_process, self._link_threads[chip, pipeline.chips[stage + 1]]
                facts |= self._busy(link.slots, times)
                yield self._slice(f"send from {name}", "link", place, start, facts["cycles"], facts)

    def _busy(self, slots: Iterable[Slot[int]], times: int) -> dict[str, int]:
        steps = list(steps_in(self._profile, slots, is_merged=True))
        cycles, size = sum(step.cycles for step in steps), sum(step.link_bytes for step in steps)
        return {"cycles": times * cycles, "bytes": times * size}

    def _steps(self, slots: Iterable[Slot[int]], offset: int) -> Iterator[Event]:
        overlaps = bool(self._plan.options.io_tiles)
        for step in steps_in(self._profile, slots, self._is_merged, offset):
            name, process = step_name(step), FIRST_PROCESS + step.chip
            if step.kind == "link":
                place = self._links_process, self._link_threads[step.from_chip, step.chip]
                facts = details(step, step.cycles)
                yield self._slice(name, "link", place, step.start, step.cycles, facts)
                continue
            if step.kind != "prefetch":
                yield self._counter(step)
            if step.kind in OFF_CHIP:
                place, facts = (process, OFF_CHIP[step.kind][0]), details(step, step.cycles)
                yield self._slice(name, step.kind, place, step.start, step.cycles, facts)
                continue
            parts = list(spans(step, with_streams=not overlaps))
            if overlaps and step.host_cycles:
                start = self._line.start(Work((HOST,), step.host_cycles))
                parts.append(Span("host", start, step.host_cycles))
            for phase, start, cycles in parts:
                place = process, THREADS[phase]
                yield self._slice(name, phase, place, start, cycles, details(step, cycles))

    def _counter(self, step: StepProfile) -> Event:
        held = {kind: int(sizes[step.index]) for kind, sizes in self._live[step.chip].items()}
        return live_bytes(FIRST_PROCESS + step.chip, self._nanoseconds(step.start), held)

    def _slice(
        self,
        name: str,
        category: str,
        place: tuple[int, int],
        start: int,
        cycles: int,
        facts: dict[str, Any],
    ) -> Event:
        first, last = self._nanoseconds(start), self._nanoseconds(start + cycles)
        return {
            "name": name,
            "cat": category,
            "ph": "X",
            "pid": place[0],
            "tid": place[1],
            "ts": first / 1000,
            "dur": (last - first) / 1000,
            "args": facts,
        }

    def _nanoseconds(self, cycles: int) -> int:
        """Viewers round to these, and would otherwise see neighbours overlap."""
        return round(cycles / self._plan.target.clock_ghz)
