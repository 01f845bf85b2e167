"""What a search's moves saved, one by one and by kind."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from tilesim.graph.tensor import Tensor


class Kind(StrEnum):
    CHAINS = "splits chosen along chains of ops"
    PARTITION = "a partition of a graph's nodes and edges"
    SPLIT = "another split for one kind of op"
    LANDING = "results delivered where the next op wants them"
    LAYOUT = "layouts of free tensors"
    REMAP = "one remap for several consumers"
    KEPT = "kept copies of constants"
    INLINING = "code of an op's own in place of calls"
    PROPORTION = "a lower memory proportion"
    ORDER = "another order of the ops"
    LATE_INPUTS = "inputs streamed in at their first use"
    LEVELLING = "constants moved to emptier tiles"
    GUARDS = "ops left out that can change nothing"
    SCALES = "scales folded into constants"
    MERGING = "products that share an operand, as one"
    FUSING = "elementwise ops fused, with each other or a product's sums"
    ROOM = "faster splits, as far as there is room"
    SIDE_EFFECTS = "what single moves did to calls and to waiting"


class Gain(NamedTuple):
    """`bytes` are on the fullest tile, and 0 unless memory was what the move was for."""

    kind: Kind
    subjects: tuple[Tensor, ...]
    text: str
    cycles: int
    bytes: int

    @property
    def sentence(self) -> str:
        return f"Search: {self.text}, which {_saving(self.cycles, self.bytes)}."


class Saving(NamedTuple):
    kind: str
    moves: int
    cycles: int
    bytes: int

    def __str__(self) -> str:
        count = "1 move" if self.moves == 1 else f"{self.moves:,} moves"
        return f"{self.kind} ({count}): {_saving(self.cycles, self.bytes)}"


def by_kind(gains: Iterable[Gain]) -> list[Saving]:
    """The largest first."""
    totals: dict[Kind, Saving] = {}
    for gain in gains:
        _, moves, cycles, size = totals.get(gain.kind, Saving("", 0, 0, 0))
        totals[gain.kind] = Saving(
            gain.kind.value, moves + 1, cycles + gain.cycles, size + gain.bytes
        )
    return sorted(totals.values(), key=lambda each: (-each.bytes, -each.cycles))


def savings_record(savings: Sequence[Saving], rule: str, cycles: int) -> dict[str, Any] | None:
    """For a result or a page. `cycles` are the plan's own, and the record's are the rule's."""
    if not savings:
        return None
    cycles += sum(saving.cycles for saving in savings)
    return {"over": rule, "cycles": cycles, "by_kind": [each._asdict() for each in savings]}


def _saving(cycles: int, size: int) -> str:
    time = f"{'saves' if cycles >= 0 else 'costs'} {abs(cycles):,} cycles"
    if size > 0:
        return f"saves about {size:,} B on the fullest tile, and {time}"
    return time if cycles >= 0 else f"lowers a peak of memory, and {time}"
