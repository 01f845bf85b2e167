"""A profile's steps, cut into the phases that follow one another in time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilesim.program.profile import StepProfile

# A step's on-tile copies are priced as one sum, so all of them are drawn after its exchange.
ORDER = ("host", "sync", "exchange", "compute")


class Span(NamedTuple):
    phase: str
    cycles: int


def spans(step: StepProfile) -> Iterator[Span]:
    for phase in ORDER:
        if cycles := getattr(step, f"{phase}_cycles"):
            yield Span(phase, cycles)
