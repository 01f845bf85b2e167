"""torch writes tensors in place and through views; a graph has only values.

So each of torch's tensors is an Alias. A write to a view makes a new value for the tensor that it
is a view of, and the other views are taken from that again when they are next read.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tilesim import ops
from tilesim.base.dtypes import INT64
from tilesim.formats.torch.arrays import on_meta, torch_dtype
from tilesim.formats.torch.known import Content, Known, TorchBuilder
from tilesim.graph.tensor import Tensor
from tilesim.ops.indexing.offsets import dynamic_update_slice
from tilesim.ops.views.slices import along


class View(NamedTuple):
    parent: Alias
    take: Callable[[Content], Content]
    take_in_torch: Callable[[torch.Tensor], torch.Tensor]
    is_detached: bool = False


@dataclass
class _Storage:
    is_state: bool
    writes: int = 0


class Alias:
    def __init__(self, content: Content, view: View | None = None, is_state: bool = False) -> None:
        self._content, self._view = content, view
        self._storage: _Storage = view.parent._storage if view else _Storage(is_state)
        self._writes_seen = self._storage.writes

    @property
    def is_state(self) -> bool:
        return self._storage.is_state

    @property
    def root(self) -> Alias:
        return self._view.parent.root if self._view else self

    def read(self) -> Content:
        if self._view and self._writes_seen != self._storage.writes:
            self._content = self._view.take(self._view.parent.read())
            self._writes_seen = self._storage.writes
        return self._content

    def write(self, content: Content, builder: TorchBuilder) -> None:
        if self._view:
            self._view.parent.write(self._put_back(self._view, content, builder), builder)
        else:
            self._storage.writes += 1
        self._content, self._writes_seen = content, self._storage.writes

    def unseen(self, old: Content, new: Content, builder: TorchBuilder) -> Content:
        """`new`, written where autograd does not look: the gradient goes on to `old` as it is."""
        if isinstance(new, Tensor) and new.dtype.kind == "f":
            new = ops.detach(new)
        if isinstance(old, Tensor) and not self.is_state and builder.may_be_trained(old):
            return builder.joined(new) + (old - ops.detach(old))
        return new

    def _put_back(self, view: View, new: Content, builder: TorchBuilder) -> Content:
        """The parent's value, with `new` in the view's place."""
        old = view.parent.read()
        if view.is_detached:
            return self.unseen(old, new, builder)
        if isinstance(old, Known) and isinstance(new, Known):
            place = view.take_in_torch(on_meta(old.values))
            values = old.values.clone(memory_format=torch.contiguous_format)
            values.as_strided(place.shape, place.stride(), place.storage_offset()).copy_(new.values)
            return Known(values)
        whole, part = builder.joined(old), builder.joined(new)
        place = view.take_in_torch(on_meta(whole))
        if part.size == whole.size:
            order = sorted(range(place.ndim), key=place.stride, reverse=True)
            return ops.reshape(ops.transpose(part, order), whole.shape)
        if not part.size:
            return whole
        if (found := _as_slice(whole, place)) is None:
            flat = ops.reshape(whole, (-1,))
            return ops.reshape(ops.scatter_nd(flat, places_of(place)[..., None], part), whole.shape)
        axis, start = found
        part = ops.reshape(part, (*whole.shape[:axis], -1, *whole.shape[axis + 1 :]))
        if self.is_state:
            return dynamic_update_slice(whole, part, start, axis)
        return with_slice(whole, part, start, axis)


def with_slice(whole: Tensor, part: Tensor, start: int, axis: int) -> Tensor:
    """A view of `whole` with `part` in it."""
    before = whole[along(axis, slice(start))]
    after = whole[along(axis, slice(start + part.shape[axis], None))]
    return ops.concat([x for x in (before, part, after) if x.shape[axis]], axis)


def places_of(view: torch.Tensor) -> np.typing.NDArray[np.int64]:
    """Where each element lies in the flat storage."""
    places = np.full(view.shape, view.storage_offset(), INT64)
    for counting, stride in zip(np.indices(view.shape, sparse=True), view.stride()):
        places += counting * stride
    return places


def _as_slice(whole: Tensor, place: torch.Tensor) -> tuple[int, int] | None:
    """The axis and the start, if the view is a plain slice of one axis."""
    frame = torch.empty(whole.shape, dtype=torch_dtype(whole.dtype), device="meta")
    for axis, size in enumerate(whole.shape):
        start = place.storage_offset() // frame.stride(axis)
        count = place.numel() * size // whole.size
        if start + count <= size and _geometry(frame.narrow(axis, start, count)) == _geometry(
            place
        ):
            return axis, start
    return None


def _geometry(x: torch.Tensor) -> tuple[object, ...]:
    x = x.squeeze()
    return x.shape, x.stride(), x.storage_offset()
