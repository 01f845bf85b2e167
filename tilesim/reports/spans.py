"""A profile's steps in the order of time, cut into the phases that follow one another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilesim.program.profile import TOTALS, Profile, StepProfile

# A step's on-tile copies are priced as one sum, so all of them are drawn after its exchange.
ORDER = ("host", "sync", "exchange", "compute")


class Span(NamedTuple):
    phase: str
    cycles: int


def spans(step: StepProfile) -> Iterator[Span]:
    for phase in ORDER:
        if cycles := getattr(step, f"{phase}_cycles"):
            yield Span(phase, cycles)


def in_time(profile: Profile, most_repeats: int) -> list[StepProfile]:
    """Each iteration of each loop, unless that adds more than `most_repeats` steps to the list."""
    if sum(step.times - 1 for step in profile.steps) > most_repeats:
        return profile.steps
    once = [_one_iteration(step) for step in profile.steps]
    return [once[step.index] for step in profile.executed_steps()]


def _one_iteration(step: StepProfile) -> StepProfile:
    if step.times == 1:
        return step
    summed = (*TOTALS, "bytes", "host_bytes", "macs")
    shares = {name: getattr(step, name) // step.times for name in summed}
    return replace(step, **shares, peak_cycles=step.peak_cycles / step.times, times=1)
