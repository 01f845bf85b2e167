"""The creators that each tensor can reach, ranked as PopART ranks them.

One backward sweep over the schedule finds them all. Paths to the same creator are merged where
they meet, and a creator that can no longer win is dropped, so the sweep stays linear.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout, Region
from tilesim.layouts.unions import union
from tilesim.lowering.op import Role
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule

RIVALS_KEPT = 8


@dataclass(frozen=True, eq=False)
class Link:
    """One step toward a creator. `part` is what it adds to the earlier links, if not all it has."""

    node: Node
    unwind: Callable[[Layout], Layout]
    onward: Candidate
    part: Region | None


@dataclass(eq=False)
class Candidate:
    """A creator, as seen from one tensor, of which it covers `region`."""

    node: Node
    index: int
    role: Role
    region: Region
    links: list[Link] = field(default_factory=list)  # none if the creator takes the tensor itself

    @property
    def rank(self) -> tuple[int, ...]:
        return -self.role.priority, -self.region.size, self.node.order, self.index

    @property
    def waits_for(self) -> list[Tensor]:
        return [self.node.inputs[index] for index in self.role.waits_on]

    def path(self) -> Iterator[Node]:
        candidate = self
        while candidate.links:
            yield candidate.links[0].node
            candidate = candidate.links[0].onward

    def beats_everywhere(self, other: Candidate) -> bool:
        """Whether `other` can win nothing, on any tensor that this one is unwound to."""
        mine, theirs = ((-c.role.priority, c.node.order, c.index) for c in (self, other))
        if mine > theirs or (self.role.waits_on and not other.role.waits_on):
            return False
        return self.region.is_whole or not (other.region - self.region).size


class Creators:
    def __init__(
        self,
        schedule: Schedule,
        planner: Planner,
        roles: Callable[[Node], list[Role]],
        free: list[Tensor],
        unwind: bool,
    ) -> None:
        self._schedule, self._planner, self._roles, self._unwind = schedule, planner, roles, unwind
        self.ranked: dict[Tensor, list[Candidate]] = {}
        self.dropped: dict[Tensor, list[Candidate]] = {}
        self._carried: dict[Candidate, Layout | None] = {}
        reached = set(free)
        for node in schedule.nodes if unwind else ():
            if any(x in reached and role.unwinds for x, role in zip(node.inputs, roles(node))):
                reached.add(node.outputs[0])
        for tensor in reversed(schedule.tensors):
            if tensor in reached:
                self._collect(tensor)

    def layout(self, wanted: Candidate, known: Callable[[Tensor], Layout]) -> Layout | None:
        """The creator's layout, carried back to the candidate's tensor, for its region."""
        stack = [wanted]
        while stack:
            candidate = stack[-1]
            missing = [link.onward for link in candidate.links if link.onward not in self._carried]
            if missing:
                stack.append(missing[0])
            elif stack.pop() not in self._carried:
                self._carried[candidate] = self._carry(candidate, known)
        return self._carried[wanted]

    def _carry(self, candidate: Candidate, known: Callable[[Tensor], Layout]) -> Layout | None:
        if not candidate.links:
            waited = dict(zip(candidate.role.waits_on, map(known, candidate.waits_for)))
            return self._planner.wish(candidate.node, candidate.index, waited)
        parts = []
        for link in candidate.links:
            if (onward := self._carried[link.onward]) is None:
                return None
            layout = link.unwind(onward)
            parts.append(layout if link.part is None else layout.within(link.part.boxes))
        return union(parts)

    def _collect(self, tensor: Tensor) -> None:
        found: dict[tuple[Node, int], Candidate] = {}
        dropped: list[Candidate] = []
        for node, index in self._schedule.consumers[tensor] if tensor.size else ():
            role = self._roles(node)[index]
            if role.creates and all(node.inputs[other] is not tensor for other in role.waits_on):
                found[node, index] = Candidate(node, index, role, Region.of(tensor.shape))
            if not (role.unwinds and self._unwind):
                continue
            unwind = functools.partial(self._planner.unwound, node, index)
            for onward in self.ranked[node.outputs[0]]:
                region, key = onward.region.mapped(unwind), (onward.node, onward.index)
                if key not in found and region.size:
                    link = Link(node, unwind, onward, None)
                    found[key] = Candidate(*key, onward.role, region, [link])
                elif key in found and (part := region - found[key].region).size:
                    found[key].links.append(
                        Link(node, unwind, onward, None if part is region else part)
                    )
                    found[key].region |= part
            dropped += self.dropped[node.outputs[0]]
        kept: list[Candidate] = []
        beaten: list[Candidate] = []
        for candidate in sorted(found.values(), key=lambda each: each.rank):
            lost = any(other.beats_everywhere(candidate) for other in kept[:RIVALS_KEPT])
            (beaten if lost else kept).append(candidate)
        self.ranked[tensor], self.dropped[tensor] = kept, [*beaten, *dropped][:RIVALS_KEPT]
