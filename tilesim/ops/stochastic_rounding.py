"""The update of a weight that is held only in half."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tilesim.hardware.footprints import FIELD_BYTES, Footprint
from tilesim.kernels.rounding import HEADER, rounded_multiply_add
from tilesim.layouts import Layout, table
from tilesim.layouts.loops import walk
from tilesim.lowering.builder import Builder
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.op import VERTEX_BYTES, Scaling
from tilesim.program.variables import Params, Value


@dataclass(frozen=True)
class RoundedMultiplyAdd(Scaling):
    """`x * factor + plus`, rounded by a hash of the stream, a key and the element's flat index.

    It costs what a multiply-add does, since a tile rounds at random in hardware.
    """

    stream: int

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        return ()

    def lower(self, b: Builder, *inputs: Value) -> Value:
        x, factor, plus, key = inputs
        leader = plus if plus.dtype == self.dtype or x.layout.is_broadcast else x
        layout = b.site.linear(b.site.outputs[0]) if leader.layout.is_broadcast else leader.layout
        out = b.allocate(layout, self.dtype, follows=leader)
        x, plus = b.fetch(x, out.layout), b.fetch(plus, out.layout)

        def params() -> Params:
            loops = walk(out.layout.rows, [Layout(out.shape, table.whole(out.shape), 1)])
            return Params.ragged(loops.records, loops.tile_starts(b.target.tiles), [self.stream])

        operands = [x, b.everywhere(factor, out), plus, b.everywhere(key, out)]
        footprint = Footprint(VERTEX_BYTES, state=HEADER * FIELD_BYTES)
        cycles = self._cycles(b.site, out.layout.tile_elements, None)
        b.compute(rounded_multiply_add, operands, [out], cycles, params, footprint=footprint)
        b.may_overwrite([plus, x])
        return out
