"""A program on the clock: once with only the chips' work, and once with the host's streams."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tilesim.program import tree
from tilesim.program.actions import Cost, Link, RingStep, Streaming
from tilesim.program.clock import HOST, Timetable, Work, crossing, streaming_line
from tilesim.program.program import Program, Purpose

CYCLES = ("compute_cycles", "exchange_cycles", "sync_cycles", "link_cycles", "streaming_cycles")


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
    """Steps go by their positions. `costs` counts only the cycles that the run waits for."""

    def __init__(self, program: Program) -> None:
        self._program, numbers = program, itertools.count()
        self.body = tree.mapped(program.body, lambda _: next(numbers))
        self.on_chip = Timetable(self.body, self._work)
        waits = dict(self.on_chip.waits())
        self.costs = [
            _counted(step.action.cost, times, waits.get(position, 0))
            for position, (step, times) in enumerate(zip(program.steps, program.times))
        ]

    @cached_property
    def with_streams(self) -> Timetable[int]:
        """A chip waits for its streams, unless it has IO tiles to hold them."""
        return self.on_chip if self._program.io_tiles else Timetable(self.body, self._streaming)

    @property
    def total_cycles(self) -> int:
        """IO tiles load the next run and store the last, so the line may be the slower one."""
        return max(self.with_streams.cycles, sum(cost.host_cycles for cost in self.costs))

    def busy(self) -> Iterator[tuple[Purpose, int]]:
        """Each step's cycles in a run, whether or not the run waits for them."""
        for step, times in zip(self._program.steps, self._program.times):
            yield step.purpose, times * step.action.cost.cycles

    def _work(self, position: int) -> Work:
        step = self._program.steps[position]
        occupies: tuple[Hashable, ...] = step.chips
        if isinstance(step.action, Link):
            occupies = crossing(*step.chips)
        elif isinstance(step.action, Streaming):
            line = streaming_line(step.purpose.chip)
            occupies = (line,) if step.action.kind == "prefetch" else (*occupies, line)
        return Work(occupies, step.action.cost.cycles)

    def _streaming(self, position: int) -> Work:
        work, cycles = self._work(position), self._program.steps[position].action.cost.host_cycles
        return Work((*work.occupies, HOST), work.cycles + cycles) if cycles else work

    def chips(self, tile_bytes: list[int]) -> list[ChipProfile]:
        program, tiles = self._program, len(tile_bytes) // self._program.target.chips
        busy, sent, received = Counter[int](), Counter[int](), Counter[int]()
        for step, times in zip(program.steps, program.times):
            if isinstance(link := step.action, Link):
                sent[link.sender] += times * int(link.tile_bytes.sum())
                received[link.receiver] += times * int(link.tile_bytes.sum())
            elif step.action.kind != "prefetch":
                busy[step.purpose.chip] += times * step.action.cost.cycles
            if isinstance(step.action, RingStep):
                for passed in (sent, received):
                    passed[step.purpose.chip] += times * step.action.cost.link_bytes
        return [
            ChipProfile(
                chip,
                used=chip in busy,
                busy_cycles=busy[chip],
                idle_cycles=self.on_chip.cycles - busy[chip],
                sent_bytes=sent[chip],
                received_bytes=received[chip],
                max_tile_bytes=max(tile_bytes[chip * tiles : (chip + 1) * tiles]),
                total_bytes=sum(tile_bytes[chip * tiles : (chip + 1) * tiles]),
            )
            for chip in range(program.target.chips)
        ]


def _counted(cost: Cost, times: int, waits: int) -> Cost:
    if waits == times:
        return cost.repeated(times)
    return replace(cost.repeated(times), **{name: waits * getattr(cost, name) for name in CYCLES})
