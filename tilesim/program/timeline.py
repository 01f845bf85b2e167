"""When each chip and each link is at work: what pictures and traces of several chips draw."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilesim.display.text import counted
from tilesim.program.clock import Beats, Slot, Stretch
from tilesim.program.profile import Profile

MOST_BEATS_DRAWN = 16  # of a fill or a drain


class Parts(NamedTuple):
    """A program round its pipeline, without streams. With no pipeline, all of it is `before`."""

    before: list[Slot[int]]
    pipeline: Beats[int] | None
    after: list[Slot[int]]
    pipeline_end: int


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
    slots = profile.timing.on_chip.slots
    for at, (_, work, start, inner) in enumerate(slots):
        if isinstance(inner, Beats):
            return Parts(slots[:at], inner, slots[at + 1 :], start + work.cycles)
    return Parts(slots, None, [], profile.cycles)


def beats_of(profile: Profile) -> list[Beat]:
    """In order. Their cycles, `times` times each, add up to the profile's."""
    before, pipeline, after, end = parts_of(profile)
    if pipeline is None:
        return [Beat("run", end, list(_bars_outside(before, 0)))]
    beats = [Beat("before", end - pipeline.cycles, list(_bars_outside(before, 0)))]
    for stretch in pipeline.stretches:
        if len(stretch.stages) == len(pipeline.stages):
            phase = "full"
        else:
            phase = "drain" if stretch.stages.start else "fill"
        bars = list(_bars(stretch, pipeline))
        beats.append(Beat(phase, stretch.beat_cycles, bars, stretch.first_beat, stretch.beats))
    return [*beats, Beat("after", profile.cycles - end, list(_bars_outside(after, end)))]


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
    beats = parts_of(profile).pipeline
    if beats is None:
        if len(profile.chips) - len(profile.unused_chips) < 2:
            return "One chip does all the work."
        return (
            "Each chip works as soon as it has its operands. Micro-batches would make a pipeline."
        )
    stages = len(beats.stages)
    batches = counted(beats.pipeline.count, "micro-batch", "micro-batches")
    head = f"A pipeline of {stages} stages over {batches}."
    for stretch in profile.pipeline:
        if len(stretch.stages) == stages:
            return (
                f"{head} A full beat waits {stretch.work_cycles:,} cycles for chip"
                f" {stretch.slowest_chip}, then {stretch.link_cycles:,} for the links."
            )
    return f"{head} It would take {stages} to fill it."


def _bars(stretch: Stretch, beats: Beats[int]) -> Iterator[Bar]:
    chips = beats.pipeline.chips
    for stage, cycles in zip(stretch.stages, stretch.stage_cycles):
        start = min((slot.start for slot in beats.slots(stretch, stage)[:1]), default=0)
        yield Bar(start, cycles, chips[stage], _direction(stage, chips), stage=stage)
    for stage in stretch.stages:
        for link in beats.links[stage : stage + 1]:
            yield Bar(
                stretch.work_cycles, link.cycles, chips[stage], "link", chips[stage + 1], stage
            )


def _direction(stage: int, chips: Sequence[int]) -> str:
    """Training goes out along the chips and comes back, and turns within its middle stage."""
    turn = len(set(chips)) - 1
    if stage > turn:
        return "backward"
    return "both" if stage == turn and chips[turn + 1 :] else "forward"


def _bars_outside(slots: Sequence[Slot[int]], offset: int) -> Iterator[Bar]:
    """One for each unbroken run of a chip's or a link's work."""
    bars: dict[tuple[object, ...], list[Bar]] = defaultdict(list)
    for _, (occupies, cycles), start, _ in (slot for slot in slots if slot.work.cycles):
        chips = tuple(each for each in occupies[:2] if isinstance(each, int))
        if not chips:  # a prefetch
            continue
        (chip, *receiver), own = chips, bars[chips]
        if own and own[-1].start + own[-1].cycles == start - offset:
            own[-1] = own[-1]._replace(cycles=own[-1].cycles + cycles)
        else:
            own.append(
                Bar(start - offset, cycles, chip, "link" if receiver else "alone", *receiver)
            )
    return itertools.chain(*bars.values())
