"""When each chip and each link is at work: what pictures and traces of several chips draw."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilesim.display.text import counted
from tilesim.program import tree
from tilesim.program.profile import Profile, StepProfile
from tilesim.program.timing import Clocks, Stretch

MOST_BEATS_DRAWN = 16  # of a fill or a drain
Body = tree.Sequence[StepProfile]


class Parts(NamedTuple):
    """A program round its pipeline. With no pipeline, all of it is `before`."""

    before: Body
    pipeline: tree.Pipeline[StepProfile] | None
    after: Body


class Bar(NamedTuple):
    """A chip at work, or a copy over the links, with its start counted from its beat's."""

    start: int
    cycles: int
    chip: int  # for a link, the one that sends
    kind: str  # a key of `vocabulary.WORK`
    receiver: int | None = None  # only for a link
    stage: int | None = None


class Beat(NamedTuple):
    """It comes `times` times in a row. What lies outside a pipeline is one beat with no number."""

    phase: str  # before, fill, full, drain or after; with no pipeline, run
    cycles: int
    bars: list[Bar]
    number: int = 0
    times: int = 1

    def micro_batches(self, stage: int) -> range:
        return range(self.number - stage, self.number - stage + self.times)


class Phase(NamedTuple):
    """Consecutive beats of one phase, each of which is drawn once."""

    label: str
    cycles: int
    bars: list[tuple[Bar, Beat]]  # with their starts counted from the phase's


def parts_of(profile: Profile) -> Parts:
    parts = profile.body.parts
    for at, part in enumerate(parts):
        if isinstance(part, tree.Pipeline):
            return Parts(tree.Sequence(parts[:at]), part, tree.Sequence(parts[at + 1 :]))
    return Parts(profile.body, None, tree.Sequence(()))


def beats_of(profile: Profile) -> list[Beat]:
    """In order. Their cycles, `times` times each, add up to the profile's."""
    before, pipeline, after = parts_of(profile)
    if pipeline is None:
        return [_outside_pipeline("run", before)]
    sends = [cycles_of(body) // pipeline.count for body in pipeline.bodies[1::2]]
    beats, number = [_outside_pipeline("before", before)], 0
    for stretch in profile.pipeline:
        if len(stretch.stages) == len(pipeline.chips):
            phase = "full"
        else:
            phase = "drain" if stretch.stages.start else "fill"
        bars = list(_bars(stretch, pipeline.chips, sends))
        beats.append(Beat(phase, stretch.cycles // stretch.beats, bars, number, stretch.beats))
        number += stretch.beats
    return [*beats, _outside_pipeline("after", after)]


def phases_of(profile: Profile) -> list[Phase]:
    """For a picture: the full beats come once, and a long fill or drain as a sample."""
    phases = []
    for name, group in itertools.groupby(beats_of(profile), lambda beat: beat.phase):
        beats, now, bars = list(group), 0, []
        stride = math.ceil(len(beats) / MOST_BEATS_DRAWN)
        for beat in beats[::stride]:
            bars += [(bar._replace(start=now + bar.start), beat) for bar in beat.bars if bar.cycles]
            now += beat.cycles
        label = counted(beats[0].times, "full beat") if name == "full" else name
        if stride > 1:
            label += f", 1 beat in {stride}"
        if now:
            phases.append(Phase(label, now, bars))
    return phases


def summary(profile: Profile) -> str:
    """How the chips work together, and what a beat waits for."""
    pipeline = parts_of(profile).pipeline
    if pipeline is None:
        if len(profile.chips) - len(profile.unused_chips) < 2:
            return "One chip does all the work."
        return "The chips take turns. With micro-batches they would work at once."
    stages = len(pipeline.chips)
    batches = counted(pipeline.count, "micro-batch", "micro-batches")
    head = f"A pipeline of {stages} stages over {batches}."
    for stretch in profile.pipeline:
        if len(stretch.stages) == stages:
            return (
                f"{head} A full beat waits {stretch.work_cycles:,} cycles for chip"
                f" {stretch.slowest_chip}, then {stretch.link_cycles:,} for the links."
            )
    return f"{head} It would take {stages} to fill it."


def cycles_of(body: Body) -> int:
    """Of all the times that it runs."""
    return sum(step.busy_cycles for step in tree.Outline(body).leaves)


def _bars(stretch: Stretch, chips: Sequence[int], sends: Sequence[int]) -> Iterator[Bar]:
    """A chip does its stages one after the other. The links start when the slowest chip is done."""
    done: Counter[int] = Counter()
    for stage, chip, cycles in zip(stretch.stages, stretch.chips, stretch.stage_cycles):
        yield Bar(done[chip], cycles, chip, _direction(stage, chips), stage=stage)
        done[chip] += cycles
    for stage, chip in zip(stretch.stages, stretch.chips):
        if stage < len(sends):
            yield Bar(stretch.work_cycles, sends[stage], chip, "link", chips[stage + 1], stage)


def _direction(stage: int, chips: Sequence[int]) -> str:
    """Training goes out along the chips and comes back, and turns within its middle stage."""
    turn = len(set(chips)) - 1
    if stage > turn:
        return "backward"
    return "both" if stage == turn and chips[turn + 1 :] else "forward"


def _outside_pipeline(phase: str, body: Body) -> Beat:
    clocks, bars = Clocks(at_once=phase != "run"), []
    steps = [step for step in tree.Outline(body).leaves if step.busy_cycles]
    for (chip, receiver), turn in itertools.groupby(steps, lambda s: (s.from_chip, s.chip)):
        cycles = sum(step.busy_cycles for step in turn)
        if receiver == chip:
            bars.append(Bar(clocks.start(chip, cycles), cycles, chip, "alone"))
        else:
            bars.append(Bar(clocks.start(None, cycles), cycles, chip, "link", receiver))
    return Beat(phase, clocks.end, bars)
