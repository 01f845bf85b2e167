"""The price of a program: the same steps that the engine runs, added up."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import Ints
from tilesim.display.text import counted
from tilesim.display.vocabulary import unused_text
from tilesim.hardware import copy_costs
from tilesim.hardware.copy_costs import CopyCost
from tilesim.hardware.target import Target
from tilesim.layouts.streams import in_stream_order
from tilesim.layouts.transfers import transfer
from tilesim.program.actions import Compute, Copy, Cost, Delivery, Link, RingStep, Stream, Streaming
from tilesim.program.clock import Stretch
from tilesim.program.io_tiles import with_io_tiles
from tilesim.program.memory import Memory
from tilesim.program.program import Program, Step
from tilesim.program.streaming import streaming_memory_bytes
from tilesim.program.tile_cycles import tile_cycles
from tilesim.program.timing import ChipProfile, Timing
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
    "streaming_cycles",
    "streaming_bytes",
)
SCALARS = (
    *TOTALS,
    "max_tile_bytes",
    "total_bytes",
    "fits",
    "seconds",
    "total_seconds",
    "streaming_memory_bytes",
)


@dataclass(frozen=True)
class StepProfile:
    """A step in a loop is listed once, with the cycles and bytes of all its `times` together.

    On several chips, cycles count only when the run waits for them; `busy_cycles` has all.
    """

    index: int
    kind: str  # stream_in, stream_out, copy, compute, link, collective, prefetch, fetch or store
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
    streaming_cycles: int = 0
    streaming_bytes: int = 0
    chip: int = 0
    busy_cycles: int = 0
    from_chip: int = 0  # differs from `chip` only for a link
    start: int = 0  # the cycle at which it first starts, in a run with its streams

    @property
    def label(self) -> str:
        return f"{self.op} {self.name!r}"

    @property
    def work_text(self) -> str:
        """The op that it serves, and which part of that."""
        return self.label if self.part in ("", self.op) else f"{self.label} ({self.part})"

    @property
    def text(self) -> str:
        """What it does, and how often."""
        text = self.work_text
        if self.kind == "copy":
            text = f"copy {self.tensors[0]!r} for {text}"
        elif self.kind == "link":
            text = f"send {self.tensors[0]!r} from chip {self.from_chip} to chip {self.chip}"
        return f"{text}, {self.times:,} times" if self.times > 1 else text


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
    _whole_chips: Program = field(compare=False)  # for memory: with the IO tiles
    _least_live_bytes: Callable[[], int] = field(compare=False)
    timing: Timing = field(compare=False)
    link_cycles: int = 0
    link_bytes: int = 0
    streaming_cycles: int = 0
    streaming_bytes: int = 0  # fetched and stored in a run
    streaming_memory_bytes: int = 0  # held there by the chip that has the most

    @classmethod
    def of(cls, program: Program, least_live_bytes: Callable[[], int] = lambda: 0) -> Profile:
        """Only the graph can tell `least_live_bytes`, which is asked for if the floors are."""
        timing = Timing(program)
        costs = timing.costs
        totals = {name: sum(map(attrgetter(name), costs)) for name in TOTALS}
        whole_chips = with_io_tiles(program)
        tile_bytes = whole_chips.tile_bytes.tolist()
        return cls(
            **totals,
            max_tile_bytes=max(tile_bytes),
            total_bytes=sum(tile_bytes),
            fits=max(tile_bytes) <= program.target.bytes_per_tile,
            streaming_memory_bytes=streaming_memory_bytes(program),
            tile_bytes=tile_bytes,
            _program=program,
            _whole_chips=whole_chips,
            _least_live_bytes=least_live_bytes,
            timing=timing,
        )

    def __repr__(self) -> str:
        return (
            f"Profile(cycles={self.cycles}, max_tile_bytes={self.max_tile_bytes}, fits={self.fits})"
        )

    @property
    def target(self) -> Target:
        """The chips that it is of: those of one replica, and of one tensor-parallel share."""
        return self._whole_chips.target

    @property
    def members(self) -> int:
        """How many such sets of chips there are. All run alike."""
        return self._program.members

    @property
    def seconds(self) -> float:
        """`cycles` at the target's clock."""
        return self.cycles / (self._program.target.clock_ghz * 1e9)

    @property
    def total_seconds(self) -> float:
        """A run with its streams to and from the host."""
        return self.timing.total_cycles / (self._program.target.clock_ghz * 1e9)

    @property
    def overlaps(self) -> bool:
        """Whether some work is hidden behind another chip's."""
        return self.busy_cycles > self.cycles

    @cached_property
    def steps(self) -> list[StepProfile]:
        starts = dict(self.timing.with_streams.starts())
        timed = zip(self._program.steps, self._program.times, self.timing.costs)
        return [_step_profile(index, *each, starts[index]) for index, each in enumerate(timed)]

    @cached_property
    def busy_steps(self) -> list[StepProfile]:
        """The steps with all their cycles, whether or not the run waits for them."""
        if not self.overlaps:
            return self.steps
        return [
            _step_profile(
                own.index, step, own.times, step.action.cost.repeated(own.times), own.start
            )
            for step, own in zip(self._program.steps, self.steps)
        ]

    @cached_property
    def busy_cycles(self) -> int:
        """The work of all chips and links. Only several chips do it in fewer `cycles`."""
        return sum(cycles for _, cycles in self.timing.busy())

    @cached_property
    def chips(self) -> list[ChipProfile]:
        return self.timing.chips(self.tile_bytes)

    @property
    def unused_chips(self) -> list[int]:
        return [chip.chip for chip in self.chips if not chip.used]

    def members_note(self) -> str:
        """A sentence, if several members run the program."""
        if self.members == 1:
            return ""
        own = counted(self.target.chips, "chip")
        return f"All figures are of one of {self.members} members, which run alike on {own} each."

    def unused_chips_note(self) -> str:
        """A sentence, unless every chip has work."""
        return unused_text(self.unused_chips)

    @property
    def pipeline(self) -> list[Stretch]:
        """Its beats as it fills, runs and drains. It is empty if there is no pipeline."""
        beats = self.timing.on_chip.beats
        return [] if beats is None else beats.stretches

    @cached_property
    def memory(self) -> Memory:
        return Memory(self._whole_chips)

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

    def tile_cycles(self, step: int) -> Ints:
        """How long each tile of each chip is busy in the step at that index, in all its `times`."""
        program, index = self._program, self._checked_index(step)
        return program.times[index] * tile_cycles(program.steps[index], self._whole_chips.target)

    def _checked_index(self, step: int) -> int:
        return limits.integer(step, "the index of a step", 0, len(self._program.steps) - 1)

    def exchange_matrix(self, bins: int = 128, step: int | None = None) -> Ints:
        """Bytes exchanged, `[sender, receiver]`, with the tiles in at most `bins` equal bands.

        They are those of the whole run, or of the step at that index.
        """
        target = self._whole_chips.target
        bins = min(limits.integer(bins, "bins", 1), target.tiles)
        times: Counter[CopyCost] = Counter()
        deliveries: dict[CopyCost, Delivery] = {}
        timed = list(zip(self._program.steps, self._program.times))
        for each, count in timed if step is None else [timed[self._checked_index(step)]]:
            for delivery in each.action.deliveries if isinstance(each.action, Copy) else ():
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


def _step_profile(index: int, step: Step, times: int, cost: Cost, start: int) -> StepProfile:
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
    elif isinstance(action, RingStep):
        moved = list(step.purpose.inputs[:-1])
    elif isinstance(action, Streaming):
        moved = [action.name]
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
        cost.moved_bytes,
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
        start=start,
    )
