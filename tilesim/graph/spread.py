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
    caches: set[str] = field(default_factory=set)  # that another program keeps on the tiles
    stacks: set[str] = field(default_factory=set)  # states with an entry for each micro-batch
    counters: set[str] = field(default_factory=set)  # states that are no concern of the user's
    # For `explain`: sentences about each tensor, and the tensors that go through collectives.
    notes: dict[str, list[str]] = field(default_factory=dict)
    meetings: list[str] = field(default_factory=list)

    def share_of(self, name: str) -> Share | None:
        """For a stack, that of one entry."""
        if name not in self.sources:
            return None
        return self.sources[name][0].behind(-(name in self.stacks))

    def inherit(self, earlier: Spread) -> None:
        self.sources |= earlier.sources
        self.outputs |= earlier.outputs
        self.remote |= earlier.remote
        self.caches |= earlier.caches
        self.stacks |= earlier.stacks
        self.counters |= earlier.counters
        self.meetings[:0] = earlier.meetings
        for name, notes in earlier.notes.items():
            self.notes[name] = [*notes, *self.notes.get(name, ())]
