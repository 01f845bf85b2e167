"""One way for an op to split its work over the tiles."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tilesim.base.limits import Shape
from tilesim.graph.tensor import Tensor


@dataclass(frozen=True)
class Split:
    """`plan.splits` gives these, and `g.pin_split` takes one. Its figures are estimates."""

    text: str
    cycles: int
    bytes: int  # of the op's temporaries on a tile
    chosen: bool  # whether the plan uses it
    part: str = field(repr=False)  # in a composite op, what its part's name adds to the result's
    way: Any = field(repr=False, hash=False)  # the op's option, as plain values
    subject: str = field(repr=False)  # see `subject_of`

    def __str__(self) -> str:
        text = f"{self.part.lstrip('/')}: {self.text}" if self.part else self.text
        mark = " (chosen)" if self.chosen else ""
        return f"{text}: about {self.cycles:,} cycles and {self.bytes:,} B{mark}"


def subject_of(tensor: Tensor) -> str:
    """What ops have in common that can be split alike."""
    if tensor.producer is None:
        return "no op"
    shapes: list[Shape] = [each.shape for each in tensor.producer.inputs]
    return f"a {tensor.producer.op.name} from {', '.join(map(str, shapes))} to {tensor.shape}"
