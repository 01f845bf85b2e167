"""The ops in which members meet. Each is a ring of copies and adds, and takes the member's rank.

All members lay a tensor out alike, so each tile has a ring of its own with the same tile of the
others. Even tiles send one way round, and odd tiles the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.base.dtypes import INT32, Ints
from tilesim.base.members import Ring, by_rank
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware import prices, vertex_costs
from tilesim.kernels import collectives as vertices
from tilesim.kernels import copies
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout
from tilesim.layouts.mappers import from_boxes
from tilesim.layouts.stacks import repeated
from tilesim.lowering.builder import COPYING, Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.indexing.indices import allowed
from tilesim.program.actions import ways_round
from tilesim.program.variables import Value


def rank_in(graph: Graph, ring: Ring) -> Tensor:
    """A constant: the member's place in the ring."""
    ranks = by_rank(np.arange(ring.size, dtype=INT32), ring)
    return graph.hold(graph.unused_name("rank"), Spec((), INT32), ranks)


@dataclass(frozen=True)
class Collective(Op):
    """Its last input is the rank."""

    ring: Ring

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=index == 0 and len(site.outputs) == 1)


@dataclass(frozen=True)
class AllReduce(Collective):
    """Each tensor's sum or mean over the members. Several go round in one buffer."""

    averages: bool = False

    def infer(self, *inputs: Tensor) -> list[Spec]:
        return [each.spec for each in inputs[:-1]]

    def lower(self, b: Builder, *inputs: Value) -> list[Value]:
        *xs, rank = inputs
        xs = [_in_one_run(b, x) for x in xs]
        sizes = np.array([x.layout.tile_elements for x in xs])
        if len(xs) == 1:
            source, out = xs[0], b.allocate(xs[0].layout, xs[0].dtype, follows=xs[0])
            results = [out]
        else:
            source = out = b.allocate(_runs(sizes.sum(axis=0)), xs[0].dtype, "buffer")
            results = [
                Value(x.layout.packed().shifted(start), x.dtype, out.slots, x.origin)
                for x, start in zip(xs, np.cumsum(sizes, axis=0) - sizes)
            ]
            with b.together():
                for x, result in zip(xs, results):
                    _copy(b, x, result)
        lengths = vertex_costs.ceil_div(sizes.sum(axis=0), self.ring.size)
        walk = _RingWalk(b, self.ring, rank, b.allocate(_runs(lengths), out.dtype, "piece"))
        walk.reduce(source, self.averages)
        walk.gather(out)
        return results


@dataclass(frozen=True)
class ReduceScatter(Collective):
    """Its input has an entry for each member, who gets the sum of all members' such entries."""

    def infer(self, x: Tensor, rank: Tensor) -> Spec:
        return Spec(x.shape[1:], x.dtype)

    def role(self, index: int, site: Site) -> Role:
        return Role()

    def lower(self, b: Builder, x: Value, rank: Value) -> Value:
        out = b.allocate(b.site.linear(b.site.outputs[0]), x.dtype)
        source = b.fetch(x, repeated(out.layout, self.ring.size))
        _RingWalk(b, self.ring, rank, out).reduce(source, averages=False)
        return out


@dataclass(frozen=True)
class AllGather(Collective):
    """All members' tensors, along a new first axis."""

    def infer(self, x: Tensor, rank: Tensor) -> Spec:
        return Spec((self.ring.size, *x.shape), x.dtype)

    def role(self, index: int, site: Site) -> Role:
        return Role()

    def lower(self, b: Builder, x: Value, rank: Value) -> Value:
        # A tile will hold its part of every member's, so a share on few tiles is spread first.
        even = b.site.linear(b.site.inputs[0])
        is_lopsided = x.layout.tile_elements.max() > 2 * even.tile_elements.max()
        piece = b.copy(x, even if is_lopsided or x.layout.is_broadcast else x.layout, "piece")
        out = b.allocate(repeated(piece.layout, self.ring.size), x.dtype)
        _RingWalk(b, self.ring, rank, piece).gather(out)
        return out


@dataclass(frozen=True)
class OwnRows(Op):
    """For a table that is shared out by rows: each index as a row of this member's, or as -1."""

    rows: int
    block: int
    from_end: bool

    def infer(self, index: Tensor, rank: Tensor) -> Spec:
        return Spec(index.shape, INT32)

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=index == 0)

    def lower(self, b: Builder, index: Value, rank: Value) -> Value:
        index = _in_one_run(b, index)
        out = b.allocate(index.layout, INT32, follows=index)
        loop = prices.LOOPS["subtract"].of(INT32)
        cycles = vertex_costs.elementwise(b.target, loop, 2, out.layout.tile_elements)
        sizes = [-self.rows * self.from_end, self.rows, self.block]
        rules = {0: allowed((self.rows,), self.from_end)}
        b.compute(vertices.own_rows, [index, b.everywhere(rank, out)], [out], cycles, sizes, rules)
        return out


class _RingWalk:
    """`piece` is what a member sends next."""

    def __init__(self, b: Builder, ring: Ring, rank: Value, piece: Value) -> None:
        self._b, self._ring, self._piece = b, ring, piece
        self._rank = b.everywhere(rank, piece)

    def reduce(self, x: Value, averages: bool) -> None:
        """Afterwards `piece` is the member's own piece of the sum."""
        b, piece = self._b, self._piece
        self._move(vertices.take_piece, x, piece, self._rank, 1, 0)
        loop = prices.LOOPS["multiply_add" if averages else "add"].of(x.dtype)
        cycles = vertex_costs.elementwise(b.target, loop, 2, piece.layout.tile_elements)
        with b.repeat(self._ring.size - 1) as turn:
            operands = [x, b.pass_round(piece, self._ring), self._rank, turn]
            b.compute(vertices.add_piece, operands, [piece], cycles, self._turns(2, 1, averages))

    def gather(self, out: Value) -> None:
        """From each member's own `piece`."""
        b, piece = self._b, self._piece
        self._move(vertices.put_piece, piece, out, self._rank, 0, 0)
        with b.repeat(self._ring.size - 1) as turn:
            inbox = b.pass_round(piece, self._ring)
            with b.together():
                self._move(vertices.put_piece, inbox, out, turn, 1, 1)
                _copy(b, inbox, piece)

    def _move(self, vertex: Vertex, x: Value, to: Value, turn: Value, *turns: int) -> None:
        b = self._b
        cycles = vertex_costs.block_copy(b.target, x.dtype, self._piece.layout.tile_elements)
        operands = [x.bits(), self._rank, turn]
        b.compute(vertex, operands, [to.bits()], cycles, self._turns(*turns), footprint=COPYING)

    def _turns(self, *numbers: int) -> Ints:
        ways = ways_round(self._b.target.tiles)
        return np.stack(np.broadcast_arrays(self._ring.size, ways, *map(int, numbers)), axis=1)


def _in_one_run(b: Builder, x: Value) -> Value:
    spec = Spec(x.shape, x.dtype)
    return b.fetch(x, b.site.linear(spec) if x.layout.is_broadcast else x.layout)


def _runs(lengths: Sequence[int] | Ints) -> Layout:
    """A row of which each tile holds so many elements."""
    ends, tiles = np.cumsum(lengths), len(lengths)
    return from_boxes((int(ends[-1]),), np.arange(tiles), [(ends - lengths, lengths)], tiles)


def _copy(b: Builder, x: Value, to: Value) -> None:
    cycles = vertex_costs.block_copy(b.target, x.dtype, x.layout.tile_elements)
    b.compute(copies.mirror, [x.bits()], [to.bits()], cycles, footprint=COPYING)
