"""Words for why a rule gave a free tensor its layout."""

from __future__ import annotations

from collections.abc import Sequence

from tilesim.graph.graph import Tensor
from tilesim.layouts import Region
from tilesim.strategies.rules.creators import Candidate, Creators

PATH_ENDS = 4
NO_CREATOR = {
    "linear": "The strategy asks no op for a layout",
    "direct": "No op that takes it directly can create a layout",
    "unwind": "No creator can be reached from it",
}


def creator_reasons(
    tensor: Tensor,
    rule: str,
    creators: Creators,
    shares: Sequence[tuple[Candidate, Region]],
    in_cycle: bool,
    first_tile: int,
) -> list[str]:
    lines = ["Its best creators wait on each other in a cycle."] * in_cycle
    for candidate, part in shares:
        amount = "Its layout" if part.is_whole else f"The layout of {part.size:,} of its elements"
        like = "".join(f", like {other.name!r}" for other in candidate.waits_for)
        lines.append(
            f"{amount} is created by {candidate.node.label} (input {candidate.index}{like})."
        )
        if path := [node.label for node in candidate.path()][::-1]:
            if len(path) > 2 * PATH_ENDS + 1:
                path[PATH_ENDS:-PATH_ENDS] = [f"{len(path) - 2 * PATH_ENDS:,} more ops"]
            lines.append(f"  Unwound through: {' -> '.join(path)}.")
    linear = f"the default linear mapping, from tile {first_tile}"
    if not shares:
        lines.append(
            f"It gets {linear}." if in_cycle else f"{NO_CREATOR[rule]}, so it gets {linear}."
        )
    elif rest := tensor.size - sum(part.size for _, part in shares):
        lines.append(f"The other {rest:,} elements get {linear}.")
    seen = {(candidate.node, candidate.index) for candidate, _ in shares}
    for rival in (*creators.ranked.get(tensor, ()), *creators.dropped.get(tensor, ())):
        if (rival.node, rival.index) not in seen:
            seen.add((rival.node, rival.index))
            why = _why_lost(rival, shares[0][0] if shares else None, in_cycle, tensor)
            lines.append(f"Rival {rival.node.label} (input {rival.index}) lost: {why}.")
    return lines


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
