"""A slice, and the update of one, at an offset that is known only in a run."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import INT32, INT64, DType, Ints
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import prices, vertex_costs
from tilesim.hardware.footprints import FIELD_BYTES, Footprint
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels import offsets
from tilesim.layouts import Layout, shared_blocks, table
from tilesim.layouts.loops import walk
from tilesim.layouts.table import COUNT, STRIDE
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Composite, Op, Role, graph_of
from tilesim.lowering.site import Site
from tilesim.ops.estimates import Room
from tilesim.ops.grid import Arrangement, Axis, Grid
from tilesim.ops.indexing.indices import TakesIndices
from tilesim.ops.indexing.tables import Gather
from tilesim.ops.operands import as_tensor
from tilesim.ops.passes import in_passes, pass_counts
from tilesim.ops.views.axes import zeros_like
from tilesim.program.variables import Params, Value

__all__ = ["dynamic_slice", "dynamic_update_slice"]

BOX_FIELDS = 5  # where it starts, its first place, its number of places, their step, and a length
# A tile has six times a piece: it, its buffer, `x` and the clone. As much is left to other ops.
PIECES_HELD = 12


def _check(op: str, x: Tensor, offset: Tensor, axis: int, size: int) -> None:
    if offset.dtype.kind not in "iu" or offset.size != 1:
        raise Error(
            f"{op}: offset {offset.name!r} is {offset.dtype} of shape {offset.shape};"
            " it must be one integer"
        )
    if size > x.shape[axis]:
        raise Error(f"{op}: a slice of {size} does not fit in axis {axis} of {x.name!r} {x.shape}")


def _rule(length: int, size: int) -> str:
    return f"the offset of a slice of {size} in an axis of {length} must be in [0, {length - size}]"


@dataclass(frozen=True)
class SlicePlaces(Op):
    """The indices of a slice, once its offset is known to be in range."""

    length: int
    size: int

    def infer(self, offset: Tensor) -> Spec:
        return Spec((self.size,), INT32 if self.length < 2**31 else INT64)

    def lower(self, b: Builder, offset: Value) -> Value:
        out = b.allocate(b.site.linear(b.site.outputs[0]), b.site.outputs[0].dtype)
        counts = out.layout.tile_elements
        sizes = np.stack(np.broadcast_arrays(self.length - self.size, counts.cumsum() - counts), 1)
        cycles = vertex_costs.elementwise(b.target, prices.INTEGER_RATE, 1, counts)
        rules = {0: _rule(self.length, self.size)}
        b.compute(offsets.count_from, [b.everywhere(offset, out)], [out], cycles, sizes, rules)
        return out


@dataclass(frozen=True)
class DynamicSlice(Composite, TakesIndices):
    axis: int
    size: int
    picks = True

    def infer(self, x: Tensor, offset: Tensor) -> Spec:
        _check(self.name, x, offset, self.axis, self.size)
        return Spec((*x.shape[: self.axis], self.size, *x.shape[self.axis + 1 :]), x.dtype)

    def index_end(self, node: Node) -> int:
        return node.inputs[0].shape[self.axis] - self.size + 1

    def expand(self, x: Tensor, offset: Tensor) -> Tensor:
        return Gather(self.axis)(x, SlicePlaces(x.shape[self.axis], self.size)(offset))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        x, offset = node.inputs
        return dynamic_update_slice(zeros_like(x), grad, offset, self.axis)


@dataclass(frozen=True)
class DynamicUpdateSlice(Op, TakesIndices):
    """It clones `x`, and writes over the slice. Where the clone can be `x`, it is left out."""

    axis: int
    index_input = 2

    def infer(self, x: Tensor, update: Tensor, offset: Tensor) -> Spec:
        others = [(*each.shape[: self.axis], *each.shape[self.axis + 1 :]) for each in (x, update)]
        if update.dtype != x.dtype or update.ndim != x.ndim or others[0] != others[1]:
            raise Error(
                f"{self.name}: update {update.name!r} is {update.dtype} {update.shape}; it must be"
                f" like {x.name!r}, {x.dtype} {x.shape}, but for the size of axis {self.axis}"
            )
        _check(self.name, x, offset, self.axis, update.shape[self.axis])
        return x.spec

    def index_end(self, node: Node) -> int:
        return node.inputs[0].shape[self.axis] - node.inputs[1].shape[self.axis] + 1

    def role(self, index: int, site: Site) -> Role:
        """What reads the result has more to gain from a layout than this op has."""
        return Role(creates=True, unwinds=True, priority=-1) if index == 0 else Role()

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        return self._blocks(site) if index == 0 else None

    def _blocks(self, site: Site) -> Layout:
        """Tiles divide the other axes first, so that few of them need each part of the update."""
        (shape, dtype), tiles = site.inputs[0], site.target.tiles
        length, size = shape[self.axis], self._piece(site)
        outer, inner = math.prod(shape[: self.axis]), math.prod(shape[self.axis + 1 :])
        columns = Axis(outer * inner, vertex_costs.vector_width(dtype))
        across = min(columns.grains, tiles)
        down = min(tiles // across, length // size)
        grid = Grid({"c": columns.edges(across), "r": Axis(length).edges(down)}, tiles)
        steps = Arrangement(shape, (outer, length, inner), (1, 0, 2), (length, columns.size))
        return steps.backward(grid.blocks(steps.form, "rc"))

    def _piece(self, site: Site) -> int:
        """Any tile may need any row of the update, so a long one is sent a piece at a time."""
        (shape, dtype), room = site.inputs[1], Room.at(site)
        size = shape[self.axis]
        columns = Axis(math.prod(shape) // max(size, 1), vertex_costs.vector_width(dtype))
        row_bytes = max(columns.largest(site.target.tiles), 1) * dtype.itemsize
        most = max(room.bytes(np.inf) / PIECES_HELD, room.stored) / row_bytes
        pieces = [ceil_div(size, count) for count in pass_counts(max(size, 1))]
        return int(next((each for each in pieces if each <= most), pieces[-1]))

    def lower(self, b: Builder, x: Value, update: Value, offset: Value) -> Value:
        length, size = x.shape[self.axis], update.shape[self.axis]
        layout = self._layout(b.site, x.layout)
        needed, view = b.site.once(shared_blocks.project, layout, (self.axis,))
        piece = self._piece(b.site)
        needed = self._each_entry(needed, piece)
        if piece == size:
            update = b.fetch(update, needed)
        local_offset = b.everywhere(offset, x.view(layout))
        b.end_exchange()
        out = b.copy(x, layout)
        b.end_exchange()
        if np.array_equal(layout.tile_elements, x.layout.tile_elements):
            b.may_overwrite([x])

        def params() -> Params:
            along = [length if axis == self.axis else 1 for axis in range(len(x.shape))]
            places = Layout(tuple(along), table.whole(along), 1).broadcast(x.shape)
            loops = walk(layout.rows, [view, places], [True])
            header = length - size, size, piece
            return Params.ragged(loops.records, loops.tile_starts(layout.tiles), header)

        def write(turn: Value | None, part: Value) -> None:
            local = part if turn is None else b.fetch(part, needed)
            boxes = np.bincount(layout.row_tiles, minlength=layout.tiles)
            b.compute(
                offsets.overwrite_slice,
                [local.bits(), local_offset, turn or local_offset],
                [out.bits()],
                self._cycles(b.target, layout, x.dtype, piece),
                params,
                {1: _rule(length, size)},
                Footprint(state=FIELD_BYTES * (offsets.HEADER + BOX_FIELDS * boxes)),
            )

        waiting = functools.partial(b.site.linear, Spec(needed.shape, x.dtype))
        in_passes(b, ceil_div(size, piece), self.axis, size, [(update, waiting)], write)
        return out

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        _, update, offset = node.inputs
        if index == 0:
            return self(grad, zeros_like(update), offset)
        return DynamicSlice(self.axis, update.shape[self.axis])(grad, offset)

    def _layout(self, site: Site, own: Layout) -> Layout:
        """`x` stays where it lies, unless tiles would receive less if it moved."""
        wished = self._blocks(site).on(site.target.tiles).packed()
        if own.is_broadcast:
            return wished

        def received(layout: Layout) -> int:
            needed, _ = site.once(shared_blocks.project, layout, (self.axis,))
            return int(needed.tile_elements.max()) * self._piece(site)

        own = own.on(site.target.tiles).packed()
        return own if received(own) <= received(wished) + wished.tile_elements.max() else wished

    def _each_entry(self, entry: Layout, size: int) -> Layout:
        """Each tile holds its part of one entry of the update after another."""
        rows = entry.rows.copy()
        if size > 1:
            rows[:, self.axis, COUNT] = size
            rows[:, self.axis, STRIDE] = entry.tile_elements[entry.row_tiles]
        shape = (*entry.shape[: self.axis], size, *entry.shape[self.axis + 1 :])
        return Layout(shape, rows, entry.tiles, dense=True)

    def _cycles(self, target: Target, layout: Layout, dtype: DType, size: int) -> Ints:
        """Each box is tried, and each run is copied, as a gather does with a row.

        Any offset may come, so each box is priced for as much of the slice as it can hold.
        """
        places, stride = layout.rows[:, self.axis, COUNT], layout.rows[:, self.axis, STRIDE]
        entry = layout.row_elements // places
        run = np.where(places > 1, np.minimum(np.abs(stride), entry), entry)
        runs = np.minimum(places, size) * ceil_div(entry, run)
        vectors = runs * ceil_div(run, vertex_costs.vector_width(dtype))
        work = prices.GATHER_MISS.work(1) + prices.GATHER.work(runs, vectors)
        total = np.bincount(layout.row_tiles, work, layout.tiles).astype(np.int64)
        cycles: Ints = prices.GATHER.cycles(target, ceil_div(total, target.workers))
        return cycles


def dynamic_slice(x: Any, offset: Any, size: int, axis: int = 0) -> Tensor:
    """`x[offset : offset + size]` along an axis, where `offset` is a tensor of one integer."""
    name = "dynamic_slice"
    graph = graph_of(name, x, offset)
    x, offset = as_tensor(graph, name, x), as_tensor(graph, name, offset, INT32)
    axis = limits.checked_axis(axis, x.ndim, name)
    return DynamicSlice(axis, limits.integer(size, f"{name}: size", 0))(x, offset)


def dynamic_update_slice(x: Any, update: Any, offset: Any, axis: int = 0) -> Tensor:
    """A copy of `x` with `update` in it from `offset` on, along an axis."""
    name = "dynamic_update_slice"
    graph = graph_of(name, x, update, offset)
    x = as_tensor(graph, name, x, update.dtype if isinstance(update, Tensor) else None)
    update, offset = as_tensor(graph, name, update, x.dtype), as_tensor(graph, name, offset, INT32)
    op = DynamicUpdateSlice(limits.checked_axis(axis, x.ndim, name))
    op.infer(x, update, offset)
    return op(x, update, offset) if update.size else x
