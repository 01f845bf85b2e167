"""Ops that only rearrange elements, and casts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilesim import ops
from tilesim.formats.torch.aliases import places_of, with_slice
from tilesim.formats.torch.arrays import on_meta
from tilesim.formats.torch.call import Call, Dims, axes_of, converts
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Tensor
from tilesim.ops.views.slices import along

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@converts("to", "_to_copy", "type_as", "prims.convert_element_type")
@converts("alias", "clone", "contiguous", "lift_fresh", "lift_fresh_copy", "prims.view_of")
@converts("resolve_conj", "resolve_neg", "positive", "requires_grad")
def _same(c: Call, x: Tensor, *settings: Any, copy: bool = False) -> Tensor:
    return x


@converts("detach")
def _detach(c: Call, x: Tensor) -> Tensor:
    return ops.detach(x) if x.dtype.kind == "f" else x


@converts("copy")
def _copy(c: Call, x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return ops.broadcast_to(c.tensor(source), x.shape)


@converts("view", "reshape", "_unsafe_view", "view_copy")
def _reshape(c: Call, x: Tensor, shape: Sequence[int] | torch.dtype) -> Tensor:
    if isinstance(shape, torch.dtype):
        raise Unsupported("a view as another dtype is not supported")
    return ops.reshape(x, shape)


@converts("view_as", "reshape_as")
def _reshape_as(c: Call, x: Tensor, other: Tensor) -> Tensor:
    return ops.reshape(x, other.shape)


@converts("flatten", "unflatten", "squeeze", "unsqueeze", "ravel", "prims.squeeze")
@converts("prims.split_dim", "prims.collapse_view")
def _regroup(c: Call, x: Tensor, *settings: Any) -> Tensor:
    shape = c.example.shape
    if not all(isinstance(size, int) for size in shape):
        library, _, name = c.name.rpartition(".")
        shape = getattr(getattr(torch.ops, library or "aten"), name)(on_meta(x), *settings).shape
    return ops.reshape(x, shape)


@converts("permute", "prims.transpose")
def _permute(c: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.transpose(x, axes_of(x, dims))


@converts("transpose", "swapaxes", "swapdims")
def _transpose(c: Call, x: Tensor, first: int, second: int) -> Tensor:
    pair = axes_of(x, [first, second])
    swapped = dict(zip(pair, pair[::-1]))
    return ops.transpose(x, [swapped.get(axis, axis) for axis in range(x.ndim)])


@converts("t", "numpy_T")
def _reverse_axes(c: Call, x: Tensor) -> Tensor:
    return ops.transpose(x)


@converts("expand", "broadcast_to")
def _expand(c: Call, x: Tensor, shape: Sequence[int], implicit: bool = False) -> Tensor:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return ops.broadcast_to(x, [old if new == -1 else new for old, new in zip(own, shape)])


@converts("expand_as")
def _expand_as(c: Call, x: Tensor, other: Tensor) -> Tensor:
    return ops.broadcast_to(x, other.shape)


@converts("prims.broadcast_in_dim")
def _broadcast_in_dim(c: Call, x: Tensor, shape: Sequence[int], dims: Sequence[int]) -> Tensor:
    sizes = dict(zip(dims, x.shape))
    return ops.broadcast_to(ops.reshape(x, [sizes.get(i, 1) for i in range(len(shape))]), shape)


@converts("repeat", "tile")
def _repeat(c: Call, x: Tensor, counts: Sequence[int]) -> Tensor:
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    spread = ops.reshape(x, [n for count, size in pairs for n in (1, size)[count == 1 :]])
    whole = ops.broadcast_to(spread, [n for pair in pairs for n in pair[pair[0] == 1 :]])
    return ops.reshape(whole, [math.prod(pair) for pair in pairs])


@converts("slice")
def _slice(
    c: Call, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return x[along(dim % x.ndim, slice(start, end, step))]


@converts("narrow")
def _narrow(c: Call, x: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    if isinstance(start, Tensor):
        return ops.dynamic_slice(x, start, length, dim)
    start += x.shape[dim] if start < 0 else 0
    return _slice(c, x, dim, start, start + length)


@converts("select")
def _select(c: Call, x: Tensor, dim: int, index: int) -> Tensor:
    return x[along(dim % x.ndim, index)]


@converts("slice_scatter")
def _slice_scatter(
    c: Call, x: Tensor, part: Tensor, dim: int = 0, start: Any = None, end: Any = None
) -> Tensor:
    first, _, _ = slice(start, end).indices(x.shape[dim])
    return with_slice(x, c.tensor(part), first, dim % x.ndim)


@converts("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(c: Call, x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    if isinstance(sizes, int):
        return ops.split(x, range(sizes, x.shape[dim], sizes or 1), dim)
    return ops.split(x, list(itertools.accumulate(sizes[:-1])), dim)


@converts("chunk", "unsafe_chunk")
def _chunk(c: Call, x: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    size = x.shape[dim]
    return _split(c, x, -(-size // chunks) if size else [0] * chunks, dim)


@converts("unbind")
def _unbind(c: Call, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [_select(c, x, dim, index) for index in range(x.shape[dim])]


@converts("cat", "concat", "concatenate")
def _concat(c: Call, xs: Sequence[Tensor], dim: int = 0) -> Tensor:
    filled = [x for x in xs if x.shape != (0,) and x.shape[dim]]  # torch skips empty vectors
    return ops.concat([c.tensor(x) for x in filled or [max(xs, key=lambda x: x.ndim)]], dim)


@converts("stack")
def _stack(c: Call, xs: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ops.concat([ops.expand_dims(c.tensor(x), dim) for x in xs], dim)


@converts("flip", "prims.rev")
def _flip(c: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.reverse(x, axes_of(x, dims)) if dims else x


@converts("roll")
def _roll(c: Call, x: Tensor, shifts: Sequence[int], dims: Dims = None) -> Tensor:
    if not dims:
        return ops.reshape(_roll(c, ops.reshape(x, (-1,)), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, axes_of(x, dims)):
        if x.size and (cut := -shift % x.shape[axis]):
            x = ops.concat(ops.split(x, [cut], axis)[::-1], axis)
    return x


@converts("pad")
def _pad(
    c: Call, x: Tensor, widths: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """torch lists the last axis first, and cuts where a width is negative."""
    pairs = np.zeros((x.ndim, 2), np.int64)
    pairs[::-1][: len(widths) // 2] = np.reshape(widths, (-1, 2))
    fill = np.array(value or 0).astype(x.dtype).item()
    x = ops.pad(x, pairs.clip(0), PAD_MODES[mode], fill)
    cuts = (-pairs).clip(0).tolist()
    return x[tuple(slice(before, size - after) for (before, after), size in zip(cuts, x.shape))]


@converts("constant_pad_nd")
def _constant_pad(c: Call, x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    return _pad(c, x, widths, "constant", value)


@converts(*(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def _pad_with_own_values(c: Call, x: Tensor, widths: Sequence[int]) -> Tensor:
    return _pad(c, x, widths, "reflect" if c.name.startswith("reflection") else "replicate")


@converts("tril", "triu")
def _triangle(c: Call, x: Tensor, diagonal: int = 0) -> Tensor:
    return ops.tril(x, diagonal) if c.name == "tril" else ops.triu(x, diagonal)


@converts("unfold")
def _unfold(c: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    axis = dim % x.ndim
    starts = np.arange(0, x.shape[axis] - size + 1, step, dtype=np.int32)
    windows = ops.gather(x, starts[:, None] + np.arange(size, dtype=np.int32), axis)
    return ops.transpose(windows, [*(a for a in range(x.ndim + 1) if a != axis + 1), axis + 1])


@converts("diagonal")
def _diagonal(c: Call, x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    axes = axes_of(x, [first, second])
    last = ops.transpose(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    places = places_of(torch.empty(last.shape[-2:], device="meta").diagonal(offset))
    return ops.gather(ops.reshape(last, (*last.shape[:-2], -1)), places, -1)


@converts("as_strided")
def _as_strided(
    c: Call, x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Tensor:
    """It counts in the storage, so that `x` must fill a stretch of it."""
    source = c.first_example
    order = sorted(range(x.ndim), key=source.stride, reverse=True)
    start = 0 if offset is None else offset - source.storage_offset()
    places = start + places_of(torch.empty_strided(shape, strides, device="meta"))
    is_inside = not places.size or 0 <= places.min() <= places.max() < x.size
    if not source.permute(order).is_contiguous() or not is_inside:
        raise Unsupported("it reads outside its operand, or that has gaps")
    return ops.gather(ops.reshape(ops.transpose(x, order), (-1,)), places)
