"""Integers of a few bits, which the tiles hold several to a byte."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import Array, DType, Ints
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware import prices, vertex_costs
from tilesim.hardware.footprints import FIELD_BYTES, Footprint
from tilesim.kernels import bit_fields
from tilesim.layouts import Layout
from tilesim.layouts.table import COUNT, HOME, OFFSET, STRIDE
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.op import VERTEX_BYTES
from tilesim.ops.operands import tensor
from tilesim.ops.views.slices import along
from tilesim.program.variables import Params, Value

__all__ = ["unpack"]

WIDTHS = (2, 4)


@dataclass(frozen=True)
class Unpack(Op):
    """It has no `evaluate`, so that weights are never folded into wider ones."""

    bits: int
    axis: int

    @property
    def fields(self) -> int:
        return 8 // self.bits

    def infer(self, packed: Tensor) -> Spec:
        if packed.dtype not in (np.int8, np.uint8):
            raise Error(f"unpack: {packed.name!r} is {packed.dtype}; it must be int8 or uint8")
        return Spec(self.widened(packed.shape), packed.dtype)

    def widened(self, shape: Shape) -> Shape:
        return (*shape[: self.axis], shape[self.axis] * self.fields, *shape[self.axis + 1 :])

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=True)

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        """A byte goes where its first field is wanted."""
        return layout.slice(along(self.axis, slice(None, None, self.fields)))

    def lower(self, b: Builder, packed: Value) -> Value:
        own = b.site.linear(b.site.inputs[0]) if packed.layout.is_broadcast else packed.layout
        layout = _forwards(own)
        local, runs = b.fetch(packed, layout), self._runs(layout)
        out = b.allocate(self._spread(layout, runs), packed.dtype, follows=packed)
        boxes = np.bincount(layout.row_tiles, minlength=b.target.tiles)

        def params() -> Params:
            table = np.stack([layout.rows[:, HOME, OFFSET], layout.row_elements, runs], 1)
            ends = boxes.cumsum() * bit_fields.BOX_FIELDS
            by_tile = table[np.argsort(layout.row_tiles, kind="stable")].reshape(-1)
            return Params(by_tile, ends - boxes * bit_fields.BOX_FIELDS, ends)

        loop = prices.UNPACK.of(packed.dtype)
        cycles = vertex_costs.elementwise(b.target, loop, 1, out.layout.tile_elements)
        footprint = Footprint(VERTEX_BYTES, state=FIELD_BYTES * bit_fields.BOX_FIELDS * boxes)
        b.compute(bit_fields.unpack, [local], [out], cycles, params, footprint=footprint)
        return out

    def _runs(self, layout: Layout) -> Ints:
        """For each box, the bytes from one place along the axis to the next."""
        strides = layout.rows[:, self.axis, STRIDE]
        alone = 1 if self.axis == len(layout.shape) - 1 else layout.row_elements
        return np.where(strides > 0, strides, alone)

    def _spread(self, layout: Layout, runs: Ints) -> Layout:
        """The fields stay on their byte's tile, and the axes keep their order in memory."""
        shape, after = layout.shape, self.axis + 1
        rows = np.insert(layout.rows, after, (0, 0, 1, 0), axis=1)
        strides = rows[:, :HOME, STRIDE]
        strides[strides >= runs[:, None]] *= self.fields
        rows[:, HOME, OFFSET] *= self.fields
        rows[:, after, COUNT], rows[:, after, STRIDE] = self.fields, runs
        split = (*shape[:after], self.fields, *shape[after:])
        return Layout(split, rows, layout.tiles, dense=True).reshape(self.widened(shape))


def _forwards(layout: Layout) -> Layout:
    """On the same tiles, with each box one stretch of memory in which no axis runs backwards."""
    rows = layout.rows.copy()
    rows[:, :HOME, STRIDE] = np.abs(rows[:, :HOME, STRIDE])
    return Layout(layout.shape, rows, layout.tiles).packed()


def unpack(packed: Tensor, bits: int = 4, axis: int = -1) -> Tensor:
    """Each byte's fields along `axis`, the lowest bits first. Those of int8 are signed."""
    if limits.integer(bits, "unpack: bits") not in WIDTHS:
        raise Error(f"unpack: bits must be 2 or 4, found {bits}")
    axis = limits.checked_axis(axis, tensor("unpack", packed).ndim, "unpack")
    return Unpack(int(bits), axis)(packed)


def packed_on_host(bits: int, dtype: DType, values: Array) -> Array:
    """The inverse of `unpack` along the last axis. Zeros fill up the last byte."""
    fields = 8 // bits
    packed = np.zeros((*values.shape[:-1], -(-values.shape[-1] // fields)), np.uint8)
    for field in range(fields):
        part = values[..., field::fields].astype(dtype).view(np.uint8) & (2**bits - 1)
        packed[..., : part.shape[-1]] |= part << (field * bits)
    return packed.view(dtype)
