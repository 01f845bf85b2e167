"""A gather or a scatter as the planners see it: a table `[g, r, c]` and its entries `[g, i, c]`.

Groups are separate tables, each with indices of its own.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tilesim.base.dtypes import FLOAT, DType
from tilesim.base.limits import Shape
from tilesim.ops.grid import Arrangement


class Lookup(NamedTuple):
    table: Arrangement
    entries: Arrangement  # what is gathered, or the updates
    indices: Arrangement  # as [g, i, a number for each of `row_axes`]
    row_axes: Shape  # the sizes of the table's axes that make up its rows
    from_end: bool  # whether an index may be negative
    dtype: DType
    index_dtype: DType
    reduction: str | None = None  # of a scatter
    merges: bool = False  # whether a scatter starts from a table, and not from zeros

    @property
    def gathers(self) -> bool:
        return self.reduction is None

    @property
    def data(self) -> Arrangement:
        """Of the op's first input."""
        return self.table if self.gathers else self.entries

    @property
    def result(self) -> Arrangement:
        return self.entries if self.gathers else self.table

    @property
    def sizes(self) -> dict[str, int]:
        groups, rows, columns = self.table.form
        return {"r": rows, "c": columns, "i": self.entries.form[1], "g": groups}

    @property
    def width(self) -> int:
        return self.table.form[2]

    @property
    def all_rows(self) -> int:
        return math.prod(self.table.form[:2])

    @property
    def all_entries(self) -> int:
        return math.prod(self.entries.form[:2])

    @property
    def partial_dtype(self) -> DType:
        is_rounded = self.dtype.kind == "f" and self.reduction in ("add", "mul")
        return FLOAT if is_rounded else self.dtype
