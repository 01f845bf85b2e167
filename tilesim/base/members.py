"""Members are the replicas and tensor-parallel chips that run one program, each on its own share.

They are numbered replica by replica.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilesim.base.constants import Deferred, Values, resolved
from tilesim.base.dtypes import Array
from tilesim.base.limits import Shape


class Ring(NamedTuple):
    """The members that meet in a collective: `size` of them, `stride` apart."""

    size: int
    stride: int = 1

    def rank(self, member: int) -> int:
        return member // self.stride % self.size

    def neighbour(self, member: int, way: int) -> int:
        rank = self.rank(member)
        return member + ((rank + way) % self.size - rank) * self.stride


class Share(NamedTuple):
    """An axis is dealt out to so many members in turn, `block` elements at a time.

    Mostly each gets one block. If the blocks reach beyond the axis, it is padded.
    """

    axis: int
    block: int
    members: int

    @property
    def period(self) -> int:
        return self.block * self.members

    def rounds(self, whole: Shape) -> int:
        return -(-whole[self.axis] // self.period)

    def padding(self, whole: Shape) -> int:
        return -whole[self.axis] % self.period

    def shape(self, whole: Shape) -> Shape:
        """Of one member's share."""
        return self.with_axes(whole, self.rounds(whole) * self.block)

    def with_axes(self, shape: Shape, *sizes: int) -> Shape:
        """With these in the place of the axis."""
        return *shape[: self.axis], *sizes, *shape[self.axis + 1 :]

    def places(self, whole: Shape, rank: int) -> Array:
        """Where along the axis a member's elements are. Padding lies beyond its end."""
        starts = np.arange(self.rounds(whole)) * self.period + rank * self.block
        return (starts[:, None] + np.arange(self.block)).reshape(-1)

    def taken(self, whole: Array, rank: int) -> Array:
        """A member's share, padded with zeros."""
        places = self.places(whole.shape, rank)
        inside = places[places < whole.shape[self.axis]]
        widths = [(0, 0)] * whole.ndim
        widths[self.axis] = 0, len(places) - len(inside)
        return np.pad(whole[(*[slice(None)] * self.axis, inside)], widths)

    def joined(self, shares: Sequence[Array], whole: Shape) -> Array:
        places = np.concatenate([self.places(whole, rank) for rank in range(self.members)])
        order = np.argsort(places)[: whole[self.axis]]
        return np.take(np.concatenate(shares, self.axis), order, self.axis)

    def behind(self, axes: int) -> Share:
        """For arrays with so many more leading axes."""
        return self._replace(axis=self.axis + axes)


@dataclass(frozen=True, eq=False)
class ByMember(Deferred):
    """Values of which each member has its own: `make(*operands, member=0)`."""


def shared_out(values: Values, share: Share) -> ByMember:
    ring = Ring(share.members)
    return ByMember(lambda whole, member=0: share.taken(whole, ring.rank(member)), (values,))


def by_rank(arrays: Array, ring: Ring) -> ByMember:
    return ByMember(lambda member=0: np.asarray(arrays[ring.rank(member)]))


def of_members(values: Values, count: int) -> Iterator[Array]:
    """Each member's array in turn. What they have in common is read once."""
    if isinstance(values, ByMember):
        operands = [resolved(each) for each in values.operands]
        for member in range(count):
            yield np.require(values.make(*operands, member=member), requirements=["C", "A"])
    else:
        yield from [np.require(resolved(values), requirements=["C", "A"])] * count
