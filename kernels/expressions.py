"""The vertex of a fused expression, which needs no code of its own on the host.

It takes a tile's elements a few hundred at a time, and passes them through each formula's own
machine code in turn. What lies between two formulas stays on the stack, where a tile would have it
in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from tilesim.base.dtypes import INT64, UINT8, Array, DType, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.codegen import I8, I64, VectorAccess
from tilesim.kernels.host import WIDTH
from tilesim.kernels.intrinsics import (
    INDEX,
    intrinsic,
    load,
    make_array,
    read,
    registers,
    store,
    viewed,
    zeros,
)
from tilesim.kernels.launching import MAX_ARRAYS, Vertex, built_in
from tilesim.kernels.records import line_count, line_offset, record_length
from tilesim.layouts.records import DEPTH, FIRST_STRIDE, LOOP_COUNT, home_at, loop_at
from tilesim.layouts.table import OFFSET

MOST_INPUTS, MOST_CALLS = MAX_ARRAYS - 2, 16
MAX_OPERANDS = 4  # of a call, or of a record: the output and three others
CHUNK = 512  # elements
# The places that a call can use: the inputs, the output, and a buffer for each call's result.
OUT, FIRST_BUFFER = MOST_INPUTS, MOST_INPUTS + 1
PLACES, BUFFER_WORDS = FIRST_BUFFER + MOST_CALLS, MOST_CALLS * CHUNK
# How a place is walked: as one of the records' operands, or else as one of these.
ONE_NUMBER, BUFFER = MAX_OPERANDS, MAX_OPERANDS + 1
WALKS = BUFFER + 1
# The words before a tile's records: two counts, and then each call's.
CALLS, OPERANDS, FIRST_CALL = range(3)
ADDRESS, USED, FIRST_PLACE = range(3)
FIRST_WALK = FIRST_PLACE + MAX_OPERANDS
CALL_WORDS = FIRST_WALK + MAX_OPERANDS
RECORD_WORDS = 32


class Call(NamedTuple):
    """One of `elementwise`'s vertices, or `sum_partials`. The result comes first in each list."""

    vertex: Vertex
    dtypes: Sequence[DType]
    places: Sequence[int]
    walks: Sequence[int]  # one for each operand of its records


def header(calls: Sequence[Call], operands: int) -> list[int]:
    """For a run in this process, since it holds the addresses of machine code."""
    words = [len(calls), operands]
    for call in calls:
        result, *inputs = _padded(call.dtypes)
        address = call.vertex.address([*inputs, result, INT64])
        words += [address, len(call.walks), *_padded(call.places), *_padded(call.walks)]
    return words


def _padded(entries: Sequence[Any]) -> list[Any]:
    return [*entries, *[entries[-1]] * (MAX_OPERANDS - len(entries))]


@intrinsic
def _address(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, I64)

    return INDEX(array), emit


@intrinsic
def _call(typing: Any, call: Any, starts: Any, lengths: Any, record: Any, words: Any) -> Any:
    """Arrays of all dtypes are passed alike."""
    kind = types.Array(types.uint8, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        own, firsts, sizes = (
            VectorAccess(context, builder, each, value)
            for each, value in zip((call, starts, lengths), args)
        )
        places = [own.load_one(I64(FIRST_PLACE + operand)) for operand in (1, 2, 3, 0)]
        spans = [(firsts.load_one(place), sizes.load_one(place)) for place in places]
        data = context.make_array(record)(context, builder, args[3]).data
        spans.append((builder.ptrtoint(data, I64), args[4]))
        arrays = [
            make_array(context, builder, kind, builder.inttoptr(at, I8.as_pointer()), size, I64(1))
            for at, size in spans
        ]
        callee = context.call_conv.get_function_type(INDEX, [kind] * len(arrays)).as_pointer()
        pointer = builder.inttoptr(own.load_one(I64(ADDRESS)), callee)
        context.call_conv.call_function(builder, pointer, INDEX, [kind] * len(arrays), arrays)

    return types.none(call, starts, lengths, record, INDEX), emit


@helper
def _write_record(
    call: Ints, offsets: Ints, steps: Ints, pitches: Ints, count: int, lines: int, record: Ints
) -> int:
    """The two loops of one call over one chunk. It gives the record's length."""
    used = call[USED]
    inner, outer = loop_at(used, 0), loop_at(used, 1)
    record[DEPTH], record[inner + LOOP_COUNT], record[outer + LOOP_COUNT] = 2, count, lines
    for operand in range(used):
        walk = call[FIRST_WALK + operand]
        record[home_at(operand, OFFSET)] = offsets[walk]
        record[inner + FIRST_STRIDE + operand] = steps[walk]
        record[outer + FIRST_STRIDE + operand] = pitches[walk]
    return loop_at(used, 2)


@built_in
def evaluate(
    a: Array, b: Array, c: Array, d: Array, e: Array, f: Array, out: Array, words: Ints
) -> None:
    buffers, own = registers(BUFFER_WORDS, np.int64), registers(RECORD_WORDS, np.int64)
    starts, lengths = registers(PLACES, np.int64), registers(PLACES, np.int64)
    for place, array in enumerate((a, b, c, d, e, f, out)):
        starts[place], lengths[place] = _address(array), len(array)
    for place in range(FIRST_BUFFER, PLACES):
        starts[place] = _address(viewed(buffers, (place - FIRST_BUFFER) * CHUNK, np.int64))
        lengths[place] = CHUNK
    firsts, offsets = registers(WALKS, np.int64), registers(WALKS, np.int64)
    steps, pitches = registers(WALKS, np.int64), registers(WALKS, np.int64)
    offsets[ONE_NUMBER] = steps[ONE_NUMBER] = pitches[ONE_NUMBER] = offsets[BUFFER] = 0
    steps[BUFFER] = 1

    operands, position = words[OPERANDS], FIRST_CALL + words[CALLS] * CALL_WORDS
    inner, outer = loop_at(operands, 0), loop_at(operands, 1)
    while position < len(words):
        record = viewed(words, position, np.int64)
        count, is_nested = record[inner + LOOP_COUNT], record[DEPTH] > 1
        lines = record[outer + LOOP_COUNT] if is_nested else 1
        pitches[BUFFER] = width = min(count, CHUNK)
        for walk in range(operands):
            steps[walk] = record[inner + FIRST_STRIDE + walk]
            pitches[walk] = record[outer + FIRST_STRIDE + walk] if is_nested else 0
        for plane in range(line_count(record, operands) // lines):
            for walk in range(operands):
                firsts[walk] = line_offset(record, operands, plane * lines, walk)
            line = done = 0
            while line < lines:
                across, down = min(width, count - done), min(CHUNK // width, lines - line)
                for walk in range(operands):
                    offsets[walk] = firsts[walk] + line * pitches[walk] + done * steps[walk]
                for number in range(words[CALLS]):
                    call = viewed(words, FIRST_CALL + number * CALL_WORDS, np.int64)
                    length = _write_record(call, offsets, steps, pitches, across, down, own)
                    _call(call, starts, lengths, own, length)
                done += across
                if done == count:
                    line, done = line + down, 0
        position += record_length(record, operands)


@built_in
def sum_partials(partials: Array, like: Array, _: Array, out: Array, record: Ints) -> None:
    """A call's two loops over the first of some partials, which are each as long as `like`."""
    inner, outer = loop_at(2, 0), loop_at(2, 1)
    count, step = read(record, inner + LOOP_COUNT), read(record, inner + FIRST_STRIDE + 1)
    for line in range(read(record, outer + LOOP_COUNT)):
        to, at = line_offset(record, 2, line, 0), line_offset(record, 2, line, 1)
        done = 0
        while done < count:
            lanes = min(WIDTH if step == 1 else 1, count - done)
            total, part = zeros(WIDTH), at + done * step
            while part < len(partials):
                total = total + load(total, partials, part, lanes)
                part += len(like)
            store(out, to + done, lanes, total)
            done += lanes


class ExpressionVertex(Vertex):
    """On a tile each expression has code of its own. On the host all are `evaluate`."""

    def __init__(self, name: str) -> None:
        super().__init__(evaluate.function, name)

    def address(self, dtypes: Sequence[DType]) -> int:
        return evaluate.address([*[UINT8] * (MAX_ARRAYS - 1), INT64])
