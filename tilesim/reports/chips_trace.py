"""The events of a trace of several chips: a process for each chip, and one for the links."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tilesim.display.vocabulary import micro_batches_text
from tilesim.hardware.target import Target
from tilesim.program.profile import Profile, StepProfile
from tilesim.program.timeline import Bar, Beat, beats_of, parts_of
from tilesim.program.timing import Clocks
from tilesim.reports.spans import passes, repeats_in, spans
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


class ChipsTrace:
    """Times are cycles from the start of the run until they are written down."""

    def __init__(self, profile: Profile, target: Target, most_repeats: int) -> None:
        self._profile, self._target = profile, target
        parts = parts_of(profile)
        self._before, self._pipeline, self._after = parts
        self._links_process = FIRST_PROCESS + target.chips
        self._is_whole = repeats_in(profile.body, 1) <= most_repeats
        self._steps, _ = passes(parts, most_repeats)
        self._live = {
            chip.chip: profile.memory.live_totals(target.tiles_of(chip.chip))
            for chip in profile.chips
            if chip.used
        }
        routes = {(step.from_chip, step.chip) for step in profile.steps if step.kind == "link"}
        self._link_threads = {route: thread for thread, route in enumerate(sorted(routes), 1)}

    def events(self) -> Iterator[Event]:
        yield from self._tracks()
        now = 0
        for beat in beats_of(self._profile):
            if beat.phase in ("run", "before", "after"):
                body = self._after if beat.phase == "after" else self._before
                yield from self._step_events(self._steps[body], now)
                now += beat.cycles
                continue
            for part in self._parted(beat):
                for bar in part.bars:
                    yield from self._bar_events(bar, part, now)
                now += part.times * part.cycles

    def _tracks(self) -> Iterator[Event]:
        for chip in self._live:
            process = FIRST_PROCESS + chip
            yield metadata("process_name", process, 0, name=f"Chip {chip}")
            for phase, thread in THREADS.items():
                yield from track(process, thread, TRACKS[phase])
            if self._pipeline is not None:
                yield from track(process, STAGES_THREAD, "Stages")
        if self._link_threads:
            yield metadata("process_name", self._links_process, 0, name="Links")
        for (sender, receiver), thread in self._link_threads.items():
            yield from track(self._links_process, thread, f"Chip {sender} to chip {receiver}")

    def _parted(self, beat: Beat) -> list[Beat]:
        """Equal beats one by one; or, if they are too many, the first and then the rest as one."""
        singles = beat.times if self._is_whole else 1
        parts = [beat._replace(number=beat.number + each, times=1) for each in range(singles)]
        if singles < beat.times:
            parts.append(beat._replace(number=beat.number + singles, times=beat.times - singles))
        return parts

    def _bar_events(self, bar: Bar, beat: Beat, now: int) -> Iterator[Event]:
        """A beat that stands for many has the shape of one, stretched to the length of all."""
        pipeline, stage = self._pipeline, bar.stage
        assert pipeline is not None and stage is not None
        steps = self._steps[pipeline.bodies[2 * stage + (bar.receiver is not None)]]
        start, cycles = now + beat.times * bar.start, beat.times * bar.cycles
        # A long run has each stage's steps once, in the first of its busiest beats.
        busiest = max(stage, min(pipeline.count, len(pipeline.chips)) - 1)
        has_steps = self._is_whole or beat.number == busiest
        batches = beat.micro_batches(stage)
        name = f"stage {stage}, {micro_batches_text(batches)}"
        facts = {"stage": stage, "micro_batch": batches[0], "times": beat.times, "cycles": cycles}
        if has_steps:
            yield from self._step_events(steps, start)
        if bar.receiver is None:
            place = FIRST_PROCESS + bar.chip, STAGES_THREAD
            yield self._slice(name, "stage", place, start, cycles, facts)
            if steps and not has_steps:
                live = self._live[bar.chip]
                peak = max(steps, key=lambda step: sum(x[step.index] for x in live.values()))
                yield self._counter(peak, start)
        elif cycles and not has_steps:
            place = self._links_process, self._link_threads[bar.chip, bar.receiver]
            facts["bytes"] = beat.times * sum(step.bytes for step in steps)
            yield self._slice(f"send from {name}", "link", place, start, cycles, facts)

    def _step_events(self, steps: Sequence[StepProfile], start: int) -> Iterator[Event]:
        clocks = Clocks(at_once=self._pipeline is not None, start=start)
        for step in steps:
            now = clocks.start(None if step.kind == "link" else step.chip, step.cycles)
            name, process = step_name(step), FIRST_PROCESS + step.chip
            if step.kind == "link":
                place = self._links_process, self._link_threads[step.from_chip, step.chip]
                yield self._slice(name, "link", place, now, step.cycles, details(step, step.cycles))
                continue
            yield self._counter(step, now)
            for phase, cycles in spans(step):
                place, facts = (process, THREADS[phase]), details(step, cycles)
                # Host streams are no part of the run's cycles, and would push the chips apart.
                length = 0 if phase == "host" else cycles
                yield self._slice(name, phase, place, now, length, facts)
                now += length

    def _counter(self, step: StepProfile, now: int) -> Event:
        held = {kind: int(sizes[step.index]) for kind, sizes in self._live[step.chip].items()}
        return live_bytes(FIRST_PROCESS + step.chip, self._nanoseconds(now), held)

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
        return round(cycles / self._target.clock_ghz)
