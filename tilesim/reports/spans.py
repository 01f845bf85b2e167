"""A profile's steps in the order of time, cut into the phases that follow one another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilesim.program.profile import TOTALS, Profile, StepProfile
from tilesim.program.timeline import Body, Parts
from tilesim.program.tree import Outline, executed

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
    return _one_pass(profile.body, 1, is_merged=repeats_in(profile.body, 1) > most_repeats)


def passes(parts: Parts, most_repeats: int) -> tuple[dict[Body, list[StepProfile]], bool]:
    """The steps of one pass through each part of a program, and whether its loops are merged."""
    counts = {parts.before: 1, parts.after: 1}
    if parts.pipeline is not None:
        counts.update(dict.fromkeys(parts.pipeline.bodies, parts.pipeline.count))
    is_merged = sum(repeats_in(*each) for each in counts.items()) > most_repeats
    return {body: _one_pass(body, count, is_merged) for body, count in counts.items()}, is_merged


def repeats_in(body: Body, count: int) -> int:
    """The steps that loops add to one of the `count` passes that a run makes through a body."""
    return sum(step.times // count - 1 for step in Outline(body).leaves)


def _one_pass(body: Body, count: int, is_merged: bool) -> list[StepProfile]:
    """Its steps in order. If merged, a step in a loop comes once, as long as all its iterations."""
    leaves = Outline(body).leaves
    if is_merged:
        return [_divided(step, count) for step in leaves]
    once = {step.index: _divided(step, step.times) for step in leaves}
    return [once[step.index] for step in executed(body)]


def _divided(step: StepProfile, parts: int) -> StepProfile:
    if parts == 1:
        return step
    summed = (*TOTALS, "bytes", "host_bytes", "macs", "busy_cycles", "times")
    shares = {name: getattr(step, name) // parts for name in summed}
    return replace(step, **shares, peak_cycles=step.peak_cycles / parts)
