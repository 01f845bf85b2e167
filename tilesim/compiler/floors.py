"""The bytes of tensors that must be on the chip at once, whatever the strategy.

So nothing counts that a strategy could avoid: no copy, padding or temporary, no input before its
first use, and no tensor that another order of the ops would not hold then. An op's result may
take the place of its inputs, so the moments that count are those just before and after an op.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import ViewOp
from tilesim.lowering.owners import Owners, live_bytes
from tilesim.ops.loops.entries import Stack
from tilesim.strategies.placement import Placement

# Each moment costs a walk of the graph, and any one of them gives a true floor.
MOST_MOMENTS = 32


class Read(NamedTuple):
    position: int  # of the op that reads
    bytes: int  # the least that it can do with


def least_live_bytes(placement: Placement) -> int:
    schedule = placement.schedule
    constants = [each for each in schedule.read if schedule.is_resident(each)]
    flow = _Flow(placement)
    moments = flow.fullest_moments()
    return sum(each.nbytes for each in constants) + max(map(flow.needed_at, moments))


def _may_be_alias(node: Node) -> bool:
    return isinstance(node.op, ViewOp | Stack)


class _Flow:
    """Who makes and who reads each tensor that has memory of its own.

    Ops have positions, and the host, which takes the outputs, has the last.
    Moment `2 * p` is just before the op at `p`, and `2 * p + 1` just after it.
    """

    def __init__(self, placement: Placement) -> None:
        schedule = placement.schedule
        self._made: dict[Tensor, int] = {}
        self._reads: dict[Tensor, list[Read]] = defaultdict(list)
        self._earlier: dict[int, set[int]] = defaultdict(set)
        self._later: dict[int, set[int]] = defaultdict(set)
        self._schedule, self._placement = schedule, placement
        nodes = [node for node in schedule.nodes if node in schedule.executed]
        self._owners = Owners(nodes, _may_be_alias)
        for position, node in enumerate(nodes):
            if not _may_be_alias(node) and any(tensor.size for tensor in node.outputs):
                for tensor, role in zip(node.inputs, placement.planner.roles(node)):
                    if role.reads:
                        self._add_read(tensor, position)
                self._made.update(dict.fromkeys(node.outputs, position))
        self._end = len(nodes)
        for tensor in schedule.outputs.values():
            self._add_read(tensor, self._end)

    def _add_read(self, tensor: Tensor, position: int) -> None:
        """A strategy may copy a slice and free the rest, so only what it shows counts."""
        for owner, size in self._owners[tensor].items():
            if owner in self._made:
                homes = self._placement.made[owner].homes
                is_own = all(maker is owner.producer for maker, _ in homes)
                self._reads[owner].append(Read(position, size if is_own else 0))
                self._earlier[position].add(self._made[owner])
                self._later[self._made[owner]].add(position)
            elif owner.name in self._schedule.inputs:
                self._reads[owner].append(Read(position, size))

    def fullest_moments(self) -> list[int]:
        """In the graph's own order."""
        lives = (
            (
                2 * self._made[owner] + 1 if owner in self._made else 2 * reads[0].position,
                2 * reads[-1].position,
                max(read.bytes for read in reads),
            )
            for owner, reads in self._reads.items()
        )
        live = live_bytes(lives, 2 * self._end + 2)
        working = [*self._made.values(), self._end]
        moments = sorted({2 * position + after for position in working for after in (0, 1)})
        return sorted(moments, key=lambda moment: -live[moment])[:MOST_MOMENTS]

    def needed_at(self, moment: int) -> int:
        """What, in every order, has been made or streamed in by then and is still to be read."""
        position, is_after = divmod(moment, 2)
        begun = _reached(position, self._earlier)
        to_come = _reached(position, self._later) | {self._end}
        done = set(begun)
        if is_after:
            to_come.discard(position)
        else:
            done.discard(position)
        total = 0
        for owner, reads in self._reads.items():
            if owner in self._made:
                is_there = self._made[owner] in done
            else:
                is_there = any(read.position in begun for read in reads)
            if is_there:
                total += max((read.bytes for read in reads if read.position in to_come), default=0)
        return total


def _reached(start: int, edges: Mapping[int, set[int]]) -> set[int]:
    found, pending = {start}, [start]
    while pending:
        new = edges[pending.pop()] - found
        found |= new
        pending += new
    return found
