"""Words for why a rule gave a free tensor its layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilesim.graph.tensor import Tensor
from tilesim.layouts import Region
from tilesim.strategies.rules.creators import Candidate, Creators

PATH_ENDS = 4
NO_CREATOR = {
    "linear": "The strategy asks no op for a layout",
    "direct": "No op that takes it directly can create a layout",
    "unwind": "No creator can be reached from it",
    "popart": "No creator can be reached from it",
}


@dataclass(frozen=True)
class ByRule:
    tensor: Tensor
    rule: str
    creators: Creators
    shares: Sequence[tuple[Candidate, Region]]
    in_cycle: bool
    first_tile: int

    def lines(self) -> list[str]:
        lines = ["Its best creators wait on each other in a cycle."] if self.in_cycle else []
        for candidate, part in self.shares:
            lines += _creation(candidate, part)
        return [*lines, *self._linear_part(), *self._rivals()]

    def _linear_part(self) -> Iterator[str]:
        linear = f"the default linear mapping, from tile {self.first_tile}"
        rest = self.tensor.size - sum(part.size for _, part in self.shares)
        if not self.shares and self.in_cycle:
            yield f"It gets {linear}."
        elif not self.shares:
            yield f"{NO_CREATOR[self.rule]}, so it gets {linear}."
        elif rest:
            yield f"The other {rest:,} elements get {linear}."

    def _rivals(self) -> Iterator[str]:
        tensor, creators = self.tensor, self.creators
        winner = self.shares[0][0] if self.shares else None
        seen = {(candidate.node, candidate.index) for candidate, _ in self.shares}
        for rival in (*creators.ranked.get(tensor, ()), *creators.dropped.get(tensor, ())):
            if (rival.node, rival.index) not in seen:
                seen.add((rival.node, rival.index))
                why = _why_lost(rival, winner, self.in_cycle, tensor)
                yield f"Rival {rival.node.label} (input {rival.index}) lost: {why}."


def _creation(candidate: Candidate, part: Region) -> Iterator[str]:
    amount = "Its layout" if part.is_whole else f"The layout of {part.size:,} of its elements"
    like = "".join(f", like {other.name!r}" for other in candidate.waits_for)
    yield f"{amount} is created by {candidate.node.label} (input {candidate.index}{like})."
    path = [node.label for node in candidate.path()][::-1]
    if len(path) > 2 * PATH_ENDS + 1:
        path[PATH_ENDS:-PATH_ENDS] = [f"{len(path) - 2 * PATH_ENDS:,} more ops"]
    if path:
        yield f"  Unwound through: {' -> '.join(path)}."


def _why_lost(rival: Candidate, winner: Candidate | None, in_cycle: bool, tensor: Tensor) -> str:
    if in_cycle and rival.waits_for:
        return f"it waits on {rival.waits_for[0].name!r}"
    if winner is None:
        return "it covers none of this tensor"
    if rival.role.priority < winner.role.priority:
        return "it has a lower priority"
    if rival.region.shape == tensor.shape and rival.region.size < winner.region.size:
        return f"it covers fewer elements ({rival.region.size:,} against {winner.region.size:,})"
    return "it comes later in the schedule"
