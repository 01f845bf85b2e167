"""Reading by indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import INT64
from tilesim.base.errors import Error
from tilesim.formats.torch.call import Call, converts, moved
from tilesim.formats.torch.refusals import DataDependent, Unsupported
from tilesim.graph.tensor import Tensor
from tilesim.ops.indexing.indices import rows_of
from tilesim.ops.indexing.tables import Gather, gather_at
from tilesim.ops.parameters import SkipsRow, Untrainable

BAG_SUM, BAG_MEAN = 0, 1  # ATen's numbers for these modes


def _gather(c: Call, x: Tensor, index: Tensor, axis: int) -> Tensor:
    known, size = c.if_fixed(index), x.shape[axis]
    if known is not None and known.size and not -size <= known.min() <= known.max() < size:
        raise Error(
            f"the indices run from {known.min()} to {known.max()}, but axis {axis} of"
            f" {x.name!r} has only {size} places"
        )
    return gather_at(x, index, axis, known)


@converts("embedding")
def _embedding(
    c: Call,
    table: Tensor,
    ids: Tensor,
    padding: int = -1,
    scale_by_frequency: bool = False,
    sparse: bool = False,
) -> Tensor:
    if scale_by_frequency and c.builder.may_be_trained(table):
        table = Untrainable("an embedding's scale_grad_by_freq is not supported")(table)
    known = c.if_fixed(ids)
    if padding < 0 or (known is not None and padding not in known):
        return _gather(c, table, ids, 0)
    return SkipsRow(padding)(Gather(0)(table, ids))


@converts("embedding_bag")
def _embedding_bag(
    c: Call,
    table: Tensor,
    ids: Tensor,
    starts: Tensor,
    scale_by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    shares: Tensor | None = None,
    has_last_end: bool = False,
    padding: int | None = None,
) -> list[Tensor]:
    if mode not in (BAG_SUM, BAG_MEAN) or has_last_end:
        raise Unsupported("only sums and means are supported, without include_last_offset")
    rows = _embedding(c, table, ids, -1, scale_by_frequency)
    bags = ops.sum(starts[1:] <= np.arange(ids.size, dtype=starts.dtype)[:, None], 1)
    counted = ops.broadcast_to(c.tensor(1), ids.shape)
    if padding is not None:
        counted = c.tensor(ops.not_equal(ids, padding % table.shape[0]))
        shares = counted if shares is None else shares * counted
    sums = ops.scatter_add(rows if shares is None else rows * shares[:, None], bags, starts.size)
    if mode == BAG_SUM:
        return [sums]
    return [sums / ops.maximum(ops.scatter_add(counted, bags, starts.size), 1)[:, None]]


@converts("index_select")
def _index_select(c: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return _gather(c, x, ops.reshape(index, (index.size,)), dim % x.ndim)


@converts("take")
def _take(c: Call, x: Tensor, index: Tensor) -> Tensor:
    return _gather(c, ops.reshape(x, (-1,)), index, 0)


@converts("gather")
def _gather_elements(
    c: Call, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False
) -> Tensor:
    return ops.gather_elements(x, index, dim)


@converts("one_hot")
def _one_hot(c: Call, index: Tensor, classes: int = -1) -> Tensor:
    if classes < 0:
        raise DataDependent
    return ops.one_hot(index, classes, values=np.array([0, 1], c.dtype))


@converts("repeat_interleave")
def _repeat_each(
    c: Call, x: Tensor, counts: int | Tensor | None = None, dim: int | None = None, **sizes: int
) -> Tensor:
    if counts is None:  # `x` is the counts
        return c.builder.constant(np.repeat(np.arange(x.size), c.fixed(x)))
    if dim is None:
        x, dim = ops.reshape(x, (-1,)), 0
    axis = dim % x.ndim
    if isinstance(counts, Tensor):
        return ops.gather(x, np.repeat(np.arange(x.shape[axis]), c.fixed(counts)), axis)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    repeated = ops.broadcast_to(ops.expand_dims(x, axis + 1), (*before, size, counts, *after))
    return ops.reshape(repeated, (*before, size * counts, *after))


@converts("masked_select")
def _masked_select(c: Call, x: Tensor, mask: Tensor) -> Tensor:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    places = np.flatnonzero(np.broadcast_to(c.fixed(mask), shape))
    return ops.gather(ops.reshape(ops.broadcast_to(x, shape), (-1,)), places)


@converts("searchsorted")
def _search_sorted(
    c: Call, edges: Tensor, x: Tensor, out_int32: bool = False, right: bool = False
) -> Tensor:
    edges = ops.expand_dims(edges, -2) if edges.ndim > 1 else edges
    values = ops.expand_dims(x, -1)
    return ops.sum(edges <= values if right else edges < values, -1)


@converts("bucketize")
def _bucketize(
    c: Call, x: Tensor, edges: Tensor, out_int32: bool = False, right: bool = False
) -> Tensor:
    return _search_sorted(c, edges, x, out_int32, right)


class Subscript(NamedTuple):
    """The tensors in `x[...]`, with masks turned into the places that they name."""

    axes: list[int]
    indices: list[Tensor]

    @classmethod
    def of(cls, c: Call, parts: Sequence[Tensor | None]) -> Subscript:
        indices: list[Tensor | None] = []
        for part in parts:
            if part is None or part.dtype.kind == "i":
                indices.append(part)
            elif part.ndim:
                indices += map(c.builder.constant, np.nonzero(c.fixed(part)))
            else:
                raise Unsupported("a mask with no axes is not supported")
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        return cls(list(given), list(given.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(index.shape for index in self.indices))

    @property
    def places(self) -> range:
        """Where the indices' axes lie in the result: at the front, unless they are neighbours."""
        are_neighbours = self.axes[-1] - self.axes[0] == len(self.axes) - 1
        first = self.axes[0] if are_neighbours else 0
        return range(first, first + len(self.shape))

    def coordinates(self) -> Tensor:
        """For `gather_nd` and `scatter_nd`, once the axes are at the front."""
        spread = (ops.broadcast_to(ops.cast(index, INT64), self.shape) for index in self.indices)
        return ops.concat([ops.expand_dims(index, -1) for index in spread], -1)


@converts("index", "_unsafe_index")
def _index(c: Call, x: Tensor, parts: Sequence[Tensor | None]) -> Tensor:
    subscript = Subscript.of(c, parts)
    axes, count = subscript.axes, len(subscript.axes)
    if count == 1:
        return _gather(c, x, subscript.indices[0], axes[0])
    table = moved(x, axes, range(count))
    known = [array for index in subscript.indices if (array := c.if_fixed(index)) is not None]
    if len(known) < count:
        picked = ops.gather_nd(table, subscript.coordinates())
    else:
        rows = rows_of(np.stack(np.broadcast_arrays(*known), -1), table.shape[:count])
        flat = ops.reshape(table, (math.prod(table.shape[:count]), *table.shape[count:]))
        picked = gather_at(flat, c.builder.constant(rows), 0, rows)
    return moved(picked, range(len(subscript.shape)), subscript.places)
