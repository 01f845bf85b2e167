"""The price of a program: the same steps that the engine runs, added up."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import Ints
from tilesim.display.vocabulary import unused_text
from tilesim.hardware import copy_costs
from tilesim.hardware.copy_costs import CopyCost
from tilesim.layouts.streams import in_stream_order
from tilesim.layouts.transfers import transfer
from tilesim.program import tree
from tilesim.program.actions import Compute, Copy, Cost, Delivery, Link, Stream
from tilesim.program.memory import Memory
from tilesim.program.program import Program, Step
from tilesim.program.timing import ChipProfile, Stretch, Timing
from tilesim.program.totals import Total, grouped_totals, layers_of, op_of, type_of

TOTALS = (
    "cycles",
    "compute_cycles",
    "exchange_cycles",
    "sync_cycles",
    "host_cycles",
    "exchange_bytes",
    "copy_bytes",
    "link_cycles",
    "link_bytes",
)
SCALARS = (*TOTALS, "max_tile_bytes", "total_bytes", "fits", "seconds")


@dataclass(frozen=True)
class StepProfile:
    """A step in a loop is listed once, with the cycles and bytes of all its `times` together.

    In a pipeline, cycles count only when the other chips wait for them; `busy_cycles` has all.
    """

    index: int
    kind: str  # stream_in, copy, compute, link or stream_out
    op: str  # the type of the op that the step serves
    name: str  # the tensor that this op makes
    tensors: tuple[str, ...]  # those that a copy or a stream moves, the largest first
    cycles: int
    bytes: int  # exchanged, copied or streamed
    compute_cycles: int
    exchange_cycles: int
    sync_cycles: int
    host_cycles: int
    exchange_bytes: int
    copy_bytes: int
    host_bytes: int
    rearranged_on_host: bool
    part: str = ""  # the op inside a composite one that the step serves
    scope: str = ""
    times: int = 1
    macs: int = 0  # the multiply-accumulates that its result needs
    peak_cycles: float = 0.0  # what they would take with every tile at its peak rate
    link_cycles: int = 0
    link_bytes: int = 0
    chip: int = 0
    busy_cycles: int = 0
    from_chip: int = 0  # differs from `chip` only for a link

    @property
    def label(self) -> str:
        return f"{self.op} {self.name!r}"


class Floors(NamedTuple):
    """What no strategy can beat."""

    cycles: int  # the multiply-accumulates at the chip's peak rate
    max_tile_bytes: int  # the tensors that must be live at once, spread evenly


@dataclass(frozen=True, repr=False)
class Profile:
    """Cycles are estimates; docs/targets.md says how far each figure can be trusted."""

    cycles: int
    compute_cycles: int
    exchange_cycles: int
    sync_cycles: int
    host_cycles: int
    exchange_bytes: int
    copy_bytes: int
    max_tile_bytes: int
    total_bytes: int
    fits: bool
    tile_bytes: list[int]
    _program: Program = field(compare=False)
    _least_live_bytes: Callable[[], int] = field(compare=False)
    _timing: Timing = field(compare=False)
    link_cycles: int = 0
    link_bytes: int = 0

    @classmethod
    def of(cls, program: Program, least_live_bytes: Callable[[], int] = lambda: 0) -> Profile:
        """Only the graph can tell `least_live_bytes`, which is asked for if the floors are."""
        timing = Timing(program)
        costs = timing.costs
        totals = {name: sum(getattr(cost, name) for cost in costs) for name in TOTALS}
        tile_bytes = program.tile_bytes.tolist()
        return cls(
            **totals,
            max_tile_bytes=max(tile_bytes),
            total_bytes=sum(tile_bytes),
            fits=max(tile_bytes) <= program.target.bytes_per_tile,
            tile_bytes=tile_bytes,
            _program=program,
            _least_live_bytes=least_live_bytes,
            _timing=timing,
        )

    def __repr__(self) -> str:
        return (
            f"Profile(cycles={self.cycles}, max_tile_bytes={self.max_tile_bytes}, fits={self.fits})"
        )

    @property
    def seconds(self) -> float:
        """`cycles` at the target's clock."""
        return self.cycles / (self._program.target.clock_ghz * 1e9)

    @cached_property
    def steps(self) -> list[StepProfile]:
        timed = zip(self._program.steps, self._program.times, self._timing.costs)
        return [_step_profile(index, *each) for index, each in enumerate(timed)]

    @cached_property
    def busy_steps(self) -> list[StepProfile]:
        """The steps with all their cycles, whether or not a pipeline waits for them."""
        if not self.pipeline:
            return self.steps
        return [
            _step_profile(index, step, times, step.action.cost.repeated(times))
            for index, (step, times) in enumerate(zip(self._program.steps, self._program.times))
        ]

    @cached_property
    def busy_cycles(self) -> int:
        """The work of all chips and links. Only a pipeline does it in fewer `cycles`."""
        return sum(step.busy_cycles for step in self.steps)

    @cached_property
    def body(self) -> tree.Sequence[StepProfile]:
        """`busy_steps` in the program's loops."""
        listed = dict(zip(self._program.steps, self.busy_steps))
        return tree.mapped(self._program.body, listed.__getitem__)

    @cached_property
    def chips(self) -> list[ChipProfile]:
        return self._timing.chips()

    @property
    def unused_chips(self) -> list[int]:
        return [chip.chip for chip in self.chips if not chip.used]

    def unused_chips_note(self) -> str:
        """A sentence, unless every chip has work."""
        return unused_text(self.unused_chips)

    @property
    def pipeline(self) -> list[Stretch]:
        """Its beats as it fills, runs and drains. It is empty if there is no pipeline."""
        return self._timing.stretches

    @cached_property
    def memory(self) -> Memory:
        return Memory(self._program)

    @cached_property
    def by_type(self) -> list[Total]:
        return grouped_totals(self.steps, type_of)

    @cached_property
    def by_op(self) -> list[Total]:
        return grouped_totals(self.steps, op_of)

    @cached_property
    def by_layer(self) -> list[Total]:
        """A layer includes those inside it."""
        return grouped_totals(self.steps, layers_of)

    @cached_property
    def floors(self) -> Floors:
        program, tiles = self._program, self._program.target.all_tiles
        work = zip((step.action for step in program.steps), program.times)
        cycles = math.fsum(
            times * action.macs / (action.peak_macs * tiles)
            for action, times in work
            if isinstance(action, Compute)
        )
        return Floors(round(cycles), -(-self._least_live_bytes() // tiles))

    def executed_steps(self) -> Iterator[StepProfile]:
        """As a run meets them: a step in a loop comes up `times` times."""
        listed = dict(zip(self._program.steps, self.steps))
        return (listed[step] for step in tree.executed(self._program.body))

    def exchange_matrix(self, bins: int = 128) -> Ints:
        """Bytes exchanged, `[sender, receiver]`, with the tiles in at most `bins` equal bands."""
        target = self._program.target
        bins = min(limits.integer(bins, "bins", 1), target.tiles)
        times: Counter[CopyCost] = Counter()
        deliveries: dict[CopyCost, Delivery] = {}
        for step, count in zip(self._program.steps, self._program.times):
            for delivery in step.action.deliveries if isinstance(step.action, Copy) else ():
                if delivery.cost.exchange_bytes:
                    times[delivery.cost] += count
                    deliveries[delivery.cost] = delivery
        total = np.zeros((bins, bins), np.int64)
        for cost, delivery in deliveries.items():
            blocks = transfer(delivery.source.layout, delivery.destination.layout)
            itemsize = delivery.source.dtype.itemsize
            total += times[cost] * copy_costs.traffic(blocks, itemsize, target, bins)
        return total

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        steps = [{**vars(step), "tensors": list(step.tensors)} for step in self.steps]
        memory = {
            "fullest_tile": self.memory.fullest_tile,
            "peak": self._peak(),
            "by_kind": self.memory.fullest_by_kind(),
            "code": {
                part: int(sizes[self.memory.fullest_tile])
                for part, sizes in self.memory.code.items()
            },
        }
        scalars = {name: getattr(self, name) for name in SCALARS}
        return {
            **scalars,
            "floors": self.floors._asdict(),
            "by_type": [total.to_dict() for total in self.by_type],
            "by_layer": [total.to_dict() for total in self.by_layer],
            "tile_bytes": list(self.tile_bytes),
            "chips": [vars(chip) for chip in self.chips],
            "steps": steps,
            "memory": memory,
        }

    def _peak(self) -> dict[str, Any]:
        tile = self.memory.fullest_tile
        step = self.steps[int(self.memory.peak_steps[tile])]
        variables = [variable._asdict() for variable in self.memory.live(step.index, tile)]
        return {"step": step.index, "op": step.op, "name": step.name, "variables": variables}


def _step_profile(index: int, step: Step, times: int, cost: Cost) -> StepProfile:
    action, rearranged = step.action, False
    moved: list[str] = []
    if isinstance(action, Stream):
        rearranged = not in_stream_order(action.value.layout)
        moved = [step.tensor_behind(action.value)]
    elif isinstance(action, Copy):
        by_size = sorted(
            action.deliveries, key=lambda each: -each.cost.exchange_bytes - each.cost.copy_bytes
        )
        moved = [step.tensor_behind(each.source) for each in by_size]
    elif isinstance(action, Link):
        moved = list(step.purpose.inputs)
    macs, peak_cycles = 0, 0.0
    if isinstance(action, Compute):
        macs = times * action.macs
        peak_cycles = times * action.macs / (action.peak_macs * action.target.tiles)
        if action.copy_bytes:
            moved = list(step.purpose.inputs or [step.purpose.name])
    return StepProfile(
        index,
        action.kind,
        step.purpose.op,
        step.purpose.name,
        tuple(dict.fromkeys(moved)),
        cost.cycles,
        cost.exchange_bytes + cost.copy_bytes + cost.host_bytes + cost.link_bytes,
        **vars(cost),
        rearranged_on_host=rearranged,
        part=step.purpose.part,
        scope=step.purpose.scope,
        times=times,
        macs=macs,
        peak_cycles=peak_cycles,
        chip=step.purpose.chip,
        busy_cycles=times * action.cost.cycles,
        from_chip=step.chips[0],
    )
