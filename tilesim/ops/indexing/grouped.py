"""The ops that every gather and scatter by elements or by coordinates comes down to.

Tables are `[groups, rows, width]`. The index stays as the user shaped it, so that a refusal can
name a position in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilesim.base.limits import Shape
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.grid import Arrangement
from tilesim.ops.indexing.lookup import Lookup
from tilesim.ops.indexing.table_op import TableOp
from tilesim.ops.indexing.tables import ScatterAdd, reshaped


@dataclass(frozen=True)
class _Grouped(TableOp):
    index: Arrangement
    row_axes: Shape

    def _between(self, table: Spec, entries: Spec, index: Spec) -> Lookup:
        rows, picked = (reshaped(each.shape, each.shape) for each in (table, entries))
        return Lookup(
            rows, picked, self.index, self.row_axes, self.from_end, table.dtype, index.dtype
        )


@dataclass(frozen=True)
class GatherRows(_Grouped):
    def infer(self, table: Tensor, index: Tensor) -> Spec:
        return Spec((*self.index.form[:2], table.shape[2]), table.dtype)

    def lookup(self, inputs: Sequence[Spec], result: Spec) -> Lookup:
        return self._between(inputs[0], result, inputs[1])


@dataclass(frozen=True)
class SumRows(ScatterAdd):
    """A scatter-add whose index may have any shape, and may count from the end."""

    from_end = True

    def infer(self, x: Tensor, index: Tensor) -> Spec:
        return Spec((self.size, *x.shape[1:]), x.dtype)


@dataclass(frozen=True)
class ScatterRows(_Grouped):
    reduction: str

    def infer(self, updates: Tensor, index: Tensor, table: Tensor) -> Spec:
        return table.spec

    def lookup(self, inputs: Sequence[Spec], result: Spec) -> Lookup:
        lookup = self._between(result, inputs[0], inputs[1])
        return lookup._replace(reduction=self.reduction, merges=True)
