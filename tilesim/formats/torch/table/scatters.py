"""Writing by indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import BOOL
from tilesim.formats.torch.aliases import with_slice
from tilesim.formats.torch.call import Call, Number, converts, moved
from tilesim.formats.torch.refusals import DataDependent
from tilesim.formats.torch.table.gathers import Subscript
from tilesim.graph.tensor import Tensor
from tilesim.ops.views.axes import Broadcast, Reshape

REDUCTIONS = {
    None: "none",
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


def _first_of_run(c: Call, index: Tensor) -> Tensor | int | None:
    """The first index, if the others are sure to count on from it, as in `arange(n) + offset`."""
    if (known := c.if_fixed(index)) is not None:
        return int(known[0]) if known.size and (np.diff(known) == 1).all() else None
    if index.size == 1:
        return index
    node = index.producer
    if node is not None and node.op.name == "add":
        for run, offset in (node.inputs, node.inputs[::-1]):
            if offset.size == 1 and _first_of_run(c, run) is not None:
                return index[0]
    return None


def _put_rows(c: Call, x: Tensor, axis: int, index: Tensor, rows: Tensor) -> Tensor:
    """A run of rows is a slice, which a state takes where it lies."""
    first = _first_of_run(c, index)
    if isinstance(first, int) and not 0 <= first <= x.shape[axis] - index.size:
        first = None
    if first is None:
        put = ops.scatter_nd(moved(x, [axis], [0]), index[:, None], moved(rows, [axis], [0]))
        return moved(put, [0], [axis])
    if isinstance(first, int) and not c.writes_state:
        return with_slice(x, rows, first, axis)
    return ops.dynamic_update_slice(x, rows, first, axis)


def _add_rows(c: Call, x: Tensor, axis: int, index: Tensor, rows: Tensor) -> Tensor:
    sums = moved(ops.scatter_add(moved(rows, [axis], [0]), index, x.shape[axis]), [0], [axis])
    known = c.if_fixed(x)
    return sums if known is not None and not known.any() else x + sums


@converts("index_copy")
def _index_copy(c: Call, x: Tensor, dim: int, index: Tensor, rows: Tensor) -> Tensor:
    return _put_rows(c, x, dim % x.ndim, ops.reshape(index, (index.size,)), rows)


@converts("index_add")
def _index_add(
    c: Call, x: Tensor, dim: int, index: Tensor, rows: Tensor, alpha: float = 1
) -> Tensor:
    rows = rows if alpha == 1 else rows * c.tensor(alpha)
    return _add_rows(c, x, dim % x.ndim, ops.reshape(index, (index.size,)), rows)


@converts("index_put", "_unsafe_index_put")
def _index_put(
    c: Call, x: Tensor, parts: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    values, mask = c.tensor(values), parts[-1]
    if mask is not None and mask.dtype == BOOL and all(part is None for part in parts[:-1]):
        after = x.ndim - (len(parts) - 1) - mask.ndim
        if all(size == 1 for size in values.shape[: max(values.ndim - after, 0)]):
            values = ops.reshape(values, values.shape[max(values.ndim - after, 0) :])
            chosen = ops.reshape(mask, mask.shape + (1,) * after)
            return ops.where(chosen, x + values if accumulate else values, x)
    subscript = Subscript.of(c, parts)
    axes, places = subscript.axes, subscript.places
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    shape = *rest[: places.start], *subscript.shape, *rest[places.start :]
    values = ops.broadcast_to(
        ops.reshape(values, values.shape[-len(shape) :] if shape else ()), shape
    )
    if not values.size:
        return x
    if len(axes) == 1 and len(subscript.shape) <= 1 and not accumulate:
        (axis,), (index,) = axes, subscript.indices
        index = ops.reshape(index, (index.size,))
        if c.if_fixed(index) is None and index.size == 1:
            index = ops.where(index < 0, index + x.shape[axis], index)
        rows = ops.reshape(values, (*x.shape[:axis], index.size, *x.shape[axis + 1 :]))
        return _put_rows(c, x, axis, index, rows)
    front = range(len(axes))
    updates = moved(values, places, range(len(places)))
    reduction = "none" if not accumulate else "max" if x.dtype == BOOL else "add"
    put = ops.scatter_nd(moved(x, axes, front), subscript.coordinates(), updates, reduction)
    return moved(put, front, axes)


def _row_index(index: Tensor, axis: int) -> Tensor | None:
    """The vector of which `index` is a broadcast along the other axes."""
    source = index
    while source.producer is not None and isinstance(source.producer.op, Broadcast):
        source = source.producer.inputs[0]
    shape = (1,) * (index.ndim - source.ndim) + source.shape
    if not source.size == shape[axis] == index.shape[axis]:
        return None
    while source.producer is not None and isinstance(source.producer.op, Reshape):
        source = source.producer.inputs[0]
    return ops.reshape(source, (source.size,))


@converts("scatter")
def _scatter(
    c: Call, x: Tensor, dim: int, index: Tensor, values: Number, reduce: str | None = None
) -> Tensor:
    axis, updates = dim % x.ndim, c.tensor(values, x.dtype)
    if not index.size:
        return x
    if updates.ndim:
        updates = updates[tuple(map(slice, index.shape))]
    updates = ops.broadcast_to(updates, index.shape)
    reduction = "max" if REDUCTIONS[reduce] == "add" and x.dtype == BOOL else REDUCTIONS[reduce]
    has_whole_rows = all(index.shape[a] == x.shape[a] for a in range(x.ndim) if a != axis)
    if reduction == "add" and has_whole_rows and (rows := _row_index(index, axis)) is not None:
        return _add_rows(c, x, axis, rows, updates)
    return ops.scatter_elements(x, index, updates, axis, reduction)


@converts("scatter_add")
def _scatter_add(c: Call, x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    return _scatter(c, x, dim, index, values, "add")


@converts("scatter_reduce")
def _scatter_reduce(
    c: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    values: Tensor,
    reduce: str,
    include_self: bool = True,
) -> Tensor:
    start = x if include_self else _scatter(c, x, dim, index, _neutral(x, REDUCTIONS[reduce]))
    result = _scatter(c, start, dim, index, values, reduce)
    if reduce != "mean":
        return result
    own = ops.broadcast_to(c.tensor(include_self), x.shape)
    mean = result / ops.maximum(_scatter(c, own, dim, index, 1, "add"), 1)
    return mean if x.dtype.kind == "f" else ops.floor(mean)


@converts("index_reduce")
def _index_reduce(
    c: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    rows: Tensor,
    reduce: str,
    include_self: bool = True,
) -> Tensor:
    along_axis = ops.reshape(index, (index.size, *[1] * (x.ndim - 1 - dim % x.ndim)))
    spread = ops.broadcast_to(along_axis, rows.shape)
    return _scatter_reduce(c, x, dim, spread, rows, reduce, include_self)


def _neutral(x: Tensor, reduction: str) -> float:
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min if reduction == "max" else np.iinfo(x.dtype).max
    if x.dtype == BOOL:
        return reduction == "min"
    return -np.inf if reduction == "max" else np.inf


@converts("masked_scatter")
def _masked_scatter(c: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if not source.size:
        raise DataDependent
    shape = np.broadcast_shapes(x.shape, mask.shape)
    chosen = ops.reshape(ops.broadcast_to(mask, shape), (-1,))
    places = ops.where(chosen, ops.cumsum(ops.cast(chosen, "int32"), 0, exclusive=True), 0)
    return ops.where(mask, ops.reshape(ops.gather(ops.reshape(source, (-1,)), places), shape), x)
