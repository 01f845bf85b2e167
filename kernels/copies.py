"""The strided copy behind every view clone, exchange and host stream.

It needs only the item size, so its arrays are unsigned integers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels import codegen
from tilesim.kernels.codegen import I8, I64, VectorAccess
from tilesim.kernels.half import I32
from tilesim.kernels.intrinsics import INDEX, intrinsic, item_size, prefetch, viewed
from tilesim.kernels.launching import built_in
from tilesim.layouts.records import (
    DEPTH,
    FROM,
    MOVE_OPERANDS,
    TO,
    home,
    loop_count,
    loop_stride,
    record_length,
)
from tilesim.layouts.table import OFFSET, SOURCE, TILE

KEEP = -1
WIDE = 16
SQUARE = 8
CHANNELS = 3
PAST_CACHE_FROM_BYTES = 2048
PLANE_AHEAD = 2048
LOOKAHEAD_WORDS = 100
PREFETCHED_BYTES = 1536
# The words of `bases`, which `strided_copy` describes.
IS_OWN, BUFFERS, FIRST_BASE = range(3)


@intrinsic
def copy_run(typing: Any, to: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """Adjacent elements. Not by memcpy: most runs are short, and long ones should stay cached."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        memory = VectorAccess(context, builder, to, args[0])
        target = memory.pointer(args[1], args[4], I8)
        origin = VectorAccess(context, builder, source, args[2]).pointer(args[3], args[4], I8)
        size = builder.mul(args[4], I64(memory.itemsize))

        def move(offset: Any, width: int) -> None:
            kind = ir.VectorType(I8, width)
            ends = [
                builder.bitcast(builder.gep(p, [offset]), kind.as_pointer())
                for p in (origin, target)
            ]
            builder.store(builder.load(ends[0], align=1, typ=kind), ends[1], align=1)

        def in_pieces(width: int) -> None:
            """Whole pieces, of which the last may overlap the one before."""
            last = builder.sub(size, I64(width))
            if width == 32:
                with cgutils.for_range_slice(builder, I64(0), last, I64(width)) as (offset, _):
                    move(offset, width)
            else:
                move(I64(0), width)
            move(last, width)

        def from_width(width: int) -> None:
            if width == memory.itemsize:
                return in_pieces(width)
            fits = builder.icmp_signed(">=", size, I64(width))
            codegen.either(builder, fits, lambda: in_pieces(width), lambda: from_width(width // 2))
            return None

        from_width(32)

    return types.none(to, INDEX, source, INDEX, INDEX), emit


@intrinsic
def _copy_past_cache(typing: Any, to: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """A long run that no tile reads again. Its whole cache lines are written without being read."""
    line = ir.VectorType(I64, 8)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        memory = VectorAccess(context, builder, to, args[0])
        target = memory.pointer(args[1], args[4], I8)
        origin = VectorAccess(context, builder, source, args[2]).pointer(args[3], args[4], I8)
        last = builder.sub(builder.mul(args[4], I64(memory.itemsize)), I64(64))

        def move(offset: Any, align: int) -> Any:
            ends = [
                builder.bitcast(builder.gep(p, [offset]), line.as_pointer())
                for p in (origin, target)
            ]
            return builder.store(builder.load(ends[0], align=1, typ=line), ends[1], align=align)

        move(I64(0), 1)
        first = builder.sub(I64(64), builder.and_(builder.ptrtoint(target, I64), I64(63)))
        with cgutils.for_range_slice(builder, first, last, I64(64)) as (offset, _):
            move(offset, 64).set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
        move(last, 1)
        builder.fence("seq_cst")

    return types.none(to, INDEX, source, INDEX, INDEX), emit


def _shuffler(lines_in: int, width: int, lines_out: Sequence[Sequence[int]]) -> Callable[..., Any]:
    """A move of a small block through registers.

    It loads `lines_in` lines of `width` elements and numbers them in turn. Each of `lines_out`
    lists the numbers to store, or KEEP to leave an element as it is.
    """
    length = len(lines_out[0])

    @intrinsic
    def move(typing: Any, to: Any, at: Any, pitch: Any, source: Any, start: Any, step: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            target = VectorAccess(context, builder, to, args[0])
            origin = VectorAccess(context, builder, source, args[3])
            parts = [
                origin.load(builder.add(args[4], builder.mul(args[5], I64(line))), width)
                for line in range(lines_in)
            ]
            loaded = codegen.joined(builder, parts)
            # LLVM may take a shuffle whose length is no power of two apart, element by element.
            for line, first in itertools.product(range(len(lines_out)), range(0, length, width)):
                order = lines_out[line][first : first + width]
                place = builder.add(args[1], builder.mul(args[2], I64(line)))
                place = builder.add(place, I64(first))
                value = codegen.shuffle(builder, loaded, loaded, [max(i, 0) for i in order])
                if KEEP in order:
                    blend = [
                        lane + len(order) if i == KEEP else lane for lane, i in enumerate(order)
                    ]
                    value = codegen.shuffle(builder, value, target.load(place, len(order)), blend)
                target.store(place, value)

        return types.none(to, INDEX, INDEX, source, INDEX, INDEX), emit

    return move


_UP, _DOWN = list(range(WIDE)), list(reversed(range(WIDE)))
_reverse = _shuffler(1, WIDE, [_DOWN])
_transpose = _shuffler(SQUARE, SQUARE, [range(i, SQUARE**2, SQUARE) for i in range(SQUARE)])
_interleave_up, _interleave_down = (
    _shuffler(CHANNELS, WIDE, [[c * WIDE + i for i in order for c in range(CHANNELS)]])
    for order in (_UP, _DOWN)
)
_spread_up, _spread_down = (
    _shuffler(1, WIDE, [[KEEP if c else i for i in order for c in range(CHANNELS)]])
    for order in (_UP, _DOWN)
)


@helper
def _line(
    to: Array, at: int, gap: int, source: Array, start: int, step: int, count: int, own: bool
) -> None:
    done = 0
    if gap == 1 and step == -1:
        while done + WIDE <= count:
            _reverse(to, at + done, 0, source, start - done - (WIDE - 1), 0)
            done += WIDE
    elif gap == CHANNELS and abs(step) == 1 and own:
        # The blend rewrites the elements between its own, so it must not reach past the last.
        while done + 1 < count and count > WIDE:
            done = min(done, count - WIDE - 1)
            if step == 1:
                _spread_up(to, at + done * gap, 0, source, start + done, 0)
            else:
                _spread_down(to, at + done * gap, 0, source, start - done - (WIDE - 1), 0)
            done += WIDE
    for i in range(done, count):
        to[types.uint64(at + i * gap)] = source[types.uint64(start + i * step)]


@helper
def _plane(to: Array, at: int, source: Array, start: int, move: Ints, own: bool) -> None:
    """The two innermost loops. `own` says that no other thread writes to `to`."""
    count = loop_count(move, 0)
    gap, step = loop_stride(move, 0, TO), loop_stride(move, 0, FROM)
    lines, pitch, stride = 1, 0, 0
    if move[DEPTH] > 1:
        lines = loop_count(move, 1)
        pitch, stride = loop_stride(move, 1, TO), loop_stride(move, 1, FROM)
    if gap == 1 and step == 1 and not own and count * item_size(to) >= PAST_CACHE_FROM_BYTES:
        for line in range(lines):
            _copy_past_cache(to, at + line * pitch, source, start + line * stride, count)
    elif gap == 1 and step == 1:
        for line in range(lines):
            copy_run(to, at + line * pitch, source, start + line * stride, count)
    elif gap == 1 and count == CHANNELS == pitch and abs(stride) == 1 and lines >= WIDE:
        for block in range(0, lines, WIDE):
            line = min(block, lines - WIDE)
            for channel in range(CHANNELS):  # the CPU does not foresee mirrored lines
                prefetch(source, start + line * stride + channel * step + PLANE_AHEAD)
            if stride == 1:
                _interleave_up(to, at + line * pitch, 0, source, start + line, step)
            else:
                _interleave_down(to, at + line * pitch, 0, source, start - line - WIDE + 1, step)
    elif gap == 1 and stride == 1 and count >= SQUARE and lines >= SQUARE:
        for block in range(0, lines, SQUARE):
            line = min(block, lines - SQUARE)
            for column in range(0, count, SQUARE):
                i = min(column, count - SQUARE)
                _transpose(to, at + line * pitch + i, pitch, source, start + line + i * step, step)
    else:
        if count < min(lines, SQUARE):
            count, lines = lines, count
            gap, pitch = pitch, gap
            step, stride = stride, step
        for line in range(lines):
            if step == -1:  # the CPU does not foresee lines that go forward but are read backward
                for i in range(0, count, 64 // item_size(to)):
                    prefetch(source, start + (line + 2) * stride - i)
            _line(to, at + line * pitch, gap, source, start + line * stride, step, count, own)


@helper
def _source_start(move: Ints, bases: Ints) -> int:
    buffer = home(move, FROM, TILE) * bases[BUFFERS] + home(move, FROM, SOURCE)
    return int(bases[FIRST_BASE + buffer] + home(move, FROM, OFFSET))


@built_in
def strided_copy(source: Array, bases: Ints, records: Ints, to: Array) -> None:
    """Run the moves in `records`.

    `bases` holds whether `to` is this tile's alone, the number of source buffers, and then where
    each of those starts in `source`, tile by tile.
    """
    own = bases[IS_OWN] != 0
    position = ahead = 0
    while position < len(records):
        # Most blocks are small, and each is on another tile, far from the host's cache.
        while ahead < min(len(records), position + LOOKAHEAD_WORDS):
            move = viewed(records, ahead, np.int64)
            start = _source_start(move, bases)
            reach = (loop_count(move, 0) - 1) * loop_stride(move, 0, FROM)
            prefetch(source, start + reach)
            offset = 0
            while offset <= min(max(reach, 0), PREFETCHED_BYTES // item_size(source)):
                prefetch(source, start + offset)
                offset += 64 // item_size(source)
            ahead += record_length(move, MOVE_OPERANDS)
        move = viewed(records, position, np.int64)
        depth = move[DEPTH]
        at, start = home(move, TO, OFFSET), _source_start(move, bases)
        position += record_length(move, MOVE_OPERANDS)
        if own and depth == 1 and loop_stride(move, 0, TO) == loop_stride(move, 0, FROM) == 1:
            copy_run(to, at, source, start, loop_count(move, 0))  # as most moves are
            continue
        planes = 1
        for level in range(2, depth):
            planes *= loop_count(move, level)
        for plane in range(planes):
            rest, plane_at, plane_start = plane, at, start
            for level in range(2, depth):
                index = rest
                if level < depth - 1:
                    rest, index = divmod(rest, loop_count(move, level))
                plane_at += index * loop_stride(move, level, TO)
                plane_start += index * loop_stride(move, level, FROM)
            _plane(to, plane_at, source, plane_start, move, own)


@built_in
def mirror(source: Array, to: Array) -> None:
    """The receiving end of a multicast."""
    copy_run(to, 0, source, 0, len(to))


@built_in
def fill(to: Array, value: Array) -> None:
    for i in range(len(to)):
        to[i] = value[0]
