"""What the passes have put elsewhere than whole on the tiles of one member."""

from __future__ import annotations

from dataclasses import dataclass, field

from tilesim.base.limits import Shape
from tilesim.base.members import Share
from tilesim.program.program import Remote


@dataclass
class Spread:
    """All goes by name."""

    # Inputs, constants and states that are shared out, each with its whole shape.
    sources: dict[str, tuple[Share, Shape]] = field(default_factory=dict)
    outputs: dict[str, Share] = field(default_factory=dict)
    remote: dict[str, Remote] = field(default_factory=dict)  # in Streaming Memory
    # For `explain`: sentences about each tensor, and the tensors that go through collectives.
    notes: dict[str, list[str]] = field(default_factory=dict)
    meetings: list[str] = field(default_factory=list)

    def inherit(self, earlier: Spread) -> None:
        self.sources |= earlier.sources
        self.outputs |= earlier.outputs
        self.remote |= earlier.remote
        self.meetings[:0] = earlier.meetings
        for name, notes in earlier.notes.items():
            self.notes[name] = [*notes, *self.notes.get(name, ())]
