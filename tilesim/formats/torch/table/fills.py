"""New tensors of one value. They are views of one number, whatever their size."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tilesim import ops
from tilesim.formats.torch.call import Call, Number, converts
from tilesim.formats.torch.known import Content, Known
from tilesim.graph.tensor import Tensor


@converts("full", fills=True)
def _full(c: Call, shape: Sequence[int], value: Number) -> Content:
    if isinstance(value, Tensor):
        return ops.broadcast_to(ops.reshape(c.tensor(value), ()), shape)
    return Known(torch.full((), value, dtype=c.example.dtype).expand(shape))


@converts("zeros", "ones", "empty", fills=True)
def _plain(c: Call, shape: Sequence[int]) -> Content:
    return _full(c, shape, "ones" in c.name)


@converts("empty_strided", "empty_permuted", fills=True)
def _empty(c: Call, shape: Sequence[int], order: Sequence[int]) -> Content:
    return _plain(c, shape)


@converts("zeros_like", "ones_like", "empty_like", "zero", fills=True)
def _plain_like(c: Call, x: Tensor) -> Content:
    return _plain(c, x.shape)


@converts("new_zeros", "new_ones", "new_empty", fills=True)
def _new_plain(c: Call, x: Tensor, shape: Sequence[int]) -> Content:
    return _plain(c, shape)


@converts("full_like", fills=True)
def _full_like(c: Call, x: Tensor, value: Number) -> Content:
    return _full(c, x.shape, value)


converts("fill")(_full_like)


@converts("new_full", fills=True)
def _new_full(c: Call, x: Tensor, shape: Sequence[int], value: Number) -> Content:
    return _full(c, shape, value)
