"""A profile's steps as the clock has placed them, cut into the phases that follow one another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tilesim.program.clock import Slot, Timetable
from tilesim.program.profile import TOTALS, Profile, StepProfile
from tilesim.program.tree import Repeat

# A step's on-tile copies are priced as one sum, so all of them are drawn after its exchange.
ORDER = ("host", "sync", "exchange", "compute")


class Span(NamedTuple):
    phase: str
    start: int
    cycles: int


def spans(step: StepProfile, with_streams: bool = False) -> Iterator[Span]:
    now = step.start
    for phase in ORDER if with_streams else ORDER[1:]:
        if cycles := getattr(step, f"{phase}_cycles"):
            yield Span(phase, now, cycles)
            now += cycles


def has_long_loops(profile: Profile, most_repeats: int) -> bool:
    """Whether each iteration of each loop in one beat would add too many steps to a list."""
    beats = profile.timing.on_chip.beats
    count = 1 if beats is None else beats.pipeline.count
    return sum(max(step.times // count, 1) - 1 for step in profile.steps) > most_repeats


def steps_in(
    profile: Profile, slots: Iterable[Slot[int]], is_merged: bool, offset: int = 0, times: int = 1
) -> Iterator[StepProfile]:
    """Each with its start. If merged, a step in a loop comes once, as long as all iterations."""
    for part, _, start, inner in slots:
        begin = offset + times * start
        if isinstance(part, int):
            yield _share(profile.busy_steps[part], times, begin)
        elif isinstance(inner, Timetable):
            count = part.count if isinstance(part, Repeat) else 1
            if is_merged:
                yield from steps_in(profile, inner.slots, True, begin, times * count)
                continue
            for iteration in range(count):
                yield from steps_in(profile, inner.slots, False, begin + iteration * inner.cycles)


def _share(step: StepProfile, times: int, start: int) -> StepProfile:
    """So many of the step's times."""
    parts = step.times // times
    summed = (*TOTALS, "bytes", "host_bytes", "macs", "busy_cycles", "times")
    shares = {name: getattr(step, name) // parts for name in summed}
    return replace(step, **shares, peak_cycles=step.peak_cycles / parts, start=start)
