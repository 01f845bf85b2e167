"""How long a program takes when its chips may work at once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilesim.program import tree
from tilesim.program.actions import Cost, Link
from tilesim.program.program import Program

CYCLES = ("compute_cycles", "exchange_cycles", "sync_cycles", "link_cycles")


@dataclass(frozen=True)
class Stretch:
    """Equal beats of a pipeline. In each, the chips work at once, and then the links copy."""

    beats: int
    stages: range  # those that work
    chips: tuple[int, ...]  # of each of these stages
    stage_cycles: tuple[int, ...]  # likewise
    slowest_chip: int
    work_cycles: int  # of that chip, in one beat
    slowest_link: int  # the stage that sends on it
    link_cycles: int  # of that link, with its sync

    @property
    def cycles(self) -> int:
        return self.beats * (self.work_cycles + self.link_cycles)


def stretches(
    count: int, chips: Sequence[int], work: Sequence[int], links: Sequence[int]
) -> list[Stretch]:
    """`work` has each stage's cycles for one micro-batch, and `links` those of what it sends."""
    found, sends = [], [*links, 0]
    for stages, beats in tree.stretches(count, len(chips)):
        loads: Counter[int] = Counter()
        for stage in stages:
            loads[chips[stage]] += work[stage]
        ((chip, load),) = loads.most_common(1)
        link = max(stages, key=sends.__getitem__)
        own = slice(stages.start, stages.stop)
        found.append(
            Stretch(
                beats, stages, tuple(chips[own]), tuple(work[own]), chip, load, link, sends[link]
            )
        )
    return found


class Clocks:
    """When steps start. Before and after a pipeline the chips work `at_once`, between links."""

    def __init__(self, at_once: bool = False, start: int = 0) -> None:
        self._at_once, self._last_wait, self.end = at_once, start, start
        self._done: dict[int, int] = {}

    def start(self, chip: int | None, cycles: int) -> int:
        """Of the next step of a chip, or with None of a link, which all chips wait for."""
        if chip is None or not self._at_once:
            self._done.clear()
            self._last_wait = self.end = self.end + cycles
            return self.end - cycles
        start = self._done.get(chip, self._last_wait)
        self._done[chip] = start + cycles
        self.end = max(self.end, start + cycles)
        return start


@dataclass(frozen=True)
class ChipProfile:
    chip: int
    used: bool
    busy_cycles: int  # its own steps
    idle_cycles: int  # the rest of the run: it waits for other chips and for the links
    sent_bytes: int
    received_bytes: int
    max_tile_bytes: int
    total_bytes: int


class Timing:
    """`waits` has how often the whole run waits for each step, and `costs` counts cycles so."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.waits, self.stretches = list(program.times), list[Stretch]()
        if any(isinstance(part, tree.Pipeline) for part in program.body.parts):
            self._overlap(tree.Outline(program.body))
        timed = zip(program.steps, program.times, self.waits)
        self.costs = [_counted(step.action.cost, times, waits) for step, times, waits in timed]

    def _overlap(self, outline: tree.Outline[tree.Leaf]) -> None:
        pipeline, program = outline.pipeline, self._program
        assert pipeline is not None
        sections = [range(first, last + 1) for first, last in outline.sections]
        cycles = [
            sum(program.times[i] * program.steps[i].action.cost.cycles for i in section)
            // pipeline.count
            for section in sections
        ]
        self.stretches = stretches(pipeline.count, pipeline.chips, cycles[::2], cycles[1::2])
        beats: Counter[int] = Counter()
        for stretch in self.stretches:
            beats[2 * stretch.slowest_link + 1] += stretch.beats
            for stage, chip in zip(stretch.stages, stretch.chips):
                if chip == stretch.slowest_chip:
                    beats[2 * stage] += stretch.beats
        for number, section in enumerate(sections):
            for position in section:
                self.waits[position] = program.times[position] // pipeline.count * beats[number]
        self._work_at_once(range(sections[0].start))
        self._work_at_once(range(sections[-1].stop, len(program.steps)))

    def _work_at_once(self, positions: range) -> None:
        """Between two links, only the slowest chip is waited for."""
        steps, times = self._program.steps, self._program.times
        for is_link, group in itertools.groupby(
            positions, lambda i: steps[i].action.kind == "link"
        ):
            if is_link:
                continue
            run, loads = list(group), Counter[int]()
            for position in run:
                loads[steps[position].purpose.chip] += (
                    times[position] * steps[position].action.cost.cycles
                )
            ((slowest, _),) = loads.most_common(1)
            for position in run:
                if steps[position].purpose.chip != slowest:
                    self.waits[position] = 0

    def chips(self) -> list[ChipProfile]:
        program, total = self._program, sum(cost.cycles for cost in self.costs)
        busy, sent, received = Counter[int](), Counter[int](), Counter[int]()
        for step, times in zip(program.steps, program.times):
            if isinstance(link := step.action, Link):
                sent[link.sender] += times * int(link.tile_bytes.sum())
                received[link.receiver] += times * int(link.tile_bytes.sum())
            else:
                busy[step.purpose.chip] += times * step.action.cost.cycles
        return [
            ChipProfile(
                chip,
                used=chip in busy,
                busy_cycles=busy[chip],
                idle_cycles=total - busy[chip],
                sent_bytes=sent[chip],
                received_bytes=received[chip],
                max_tile_bytes=int(sizes.max()),
                total_bytes=int(sizes.sum()),
            )
            for chip, sizes in enumerate(program.tile_bytes.reshape(program.target.chips, -1))
        ]


def _counted(cost: Cost, times: int, waits: int) -> Cost:
    if waits == times:
        return cost.repeated(times)
    return replace(cost.repeated(times), **{name: waits * getattr(cost, name) for name in CYCLES})
