"""The values of an index that no run can change. They are part of the program's shape."""

from __future__ import annotations

import graphlib
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import xxhash

from tilesim.base.constants import Deferred
from tilesim.base.dtypes import Array, Ints
from tilesim.base.errors import Error
from tilesim.base.limits import MAX_BOXES
from tilesim.base.members import ByMember
from tilesim.graph.tensor import Tensor
from tilesim.lowering.op import ViewOp
from tilesim.ops.indexing.indices import in_range, rows_of
from tilesim.ops.indexing.lookup import Lookup

# Of the table, and of the entries. Each may become a box of a layout, and be cut in a few pieces.
MOST_ROWS = MAX_BOXES // 4


@dataclass(frozen=True)
class ConstantRows:
    """The row that each entry names, counted through all groups. It is known by its content."""

    rows: Ints = field(compare=False, repr=False)
    digest: Hashable


def constant_rows(index: Tensor, lookup: Lookup) -> ConstantRows | None:
    """None also if an index is out of range, so that a run can refuse it by its position."""
    is_small = max(lookup.all_entries, lookup.all_rows) <= MOST_ROWS
    values = _values(index) if lookup.all_entries and is_small else None
    if values is None:
        return None
    values = lookup.indices.forward_array(values)
    if not in_range(values, lookup.row_axes) or (not lookup.from_end and values.min() < 0):
        return None
    groups, count, _ = lookup.table.form
    rows = (rows_of(values, lookup.row_axes) + count * np.arange(groups)[:, None]).reshape(-1)
    return ConstantRows(rows, xxhash.xxh3_128_intdigest(rows.data))


def _values(index: Tensor) -> Array | None:
    operands: dict[Tensor, tuple[Tensor, ...]] = {}
    waiting = [index]
    while waiting:
        if (tensor := waiting.pop()) not in operands:
            if not _is_exact(tensor):
                return None
            operands[tensor] = tensor.producer.inputs if tensor.producer else ()
            waiting += operands[tensor]
    values: dict[Tensor, Array] = {}
    try:
        for tensor in graphlib.TopologicalSorter(operands).static_order():
            if tensor.producer is None:
                values[tensor] = tensor.graph.constants[tensor]
            else:
                with np.errstate(all="ignore"):
                    result = tensor.producer.op.evaluate(*(values[x] for x in operands[tensor]))
                values[tensor] = np.asarray(result).astype(tensor.dtype, copy=False)
    except Error:  # the model came without the values, or an op refuses them
        return None
    return values[index]


def _is_exact(tensor: Tensor) -> bool:
    """Whether the host gets just what the tiles would from the operands, and reads no weight."""
    node, is_float = tensor.producer, tensor.dtype.kind == "f"
    if tensor.size > MAX_BOXES:
        return False
    if node is None:
        held = tensor.graph.constants.held.get(tensor)
        if held is None or isinstance(held, ByMember):
            return False
        return not (is_float and isinstance(held, Deferred))
    is_computed_float = is_float and not isinstance(node.op, ViewOp)
    return len(node.outputs) == 1 and node.op.can_evaluate and not is_computed_float
