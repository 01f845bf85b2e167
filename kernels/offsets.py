"""Vertices for a slice whose offset is known only in a run."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.copies import copy_run
from tilesim.kernels.launching import built_in, fault
from tilesim.kernels.records import line_count, line_offset, record_length
from tilesim.layouts.records import FIRST_STRIDE, LOOP_COUNT, loop_at

OPERANDS = 3
OUT, UPDATE, PLACE = range(OPERANDS)
HEADER = 3


@built_in
def count_from(offset: Array, out: Array, sizes: Ints) -> int:
    """out[i] = offset + first + i. `sizes` is the largest offset, and `first`."""
    if not 0 <= offset[0] <= sizes[0]:
        return fault(0, 0)
    for i in range(len(out)):
        out[i] = np.int64(offset[0]) + sizes[1] + i
    return 0


@built_in
def overwrite_slice(update: Array, offset: Array, turn: Array, out: Array, params: Ints) -> int:
    """Write over the elements of `out` whose place along the axis is in the slice.

    `params` is the largest offset, the slice's size and that of the piece in `update`, and then
    loop records over `out`, the piece's first entry, and the places. Entries follow each other.
    If the slice has several pieces, `turn` says which this is.
    """
    largest, whole, piece = params[:HEADER]
    if not 0 <= offset[0] <= largest:
        return fault(1, 0)
    done = np.int64(turn[0]) * piece if piece < whole else 0
    start, size = np.int64(offset[0]) + done, min(piece, whole - done)
    entry, position = len(update) // piece, HEADER
    while position < len(params):
        record = params[position:]
        inner = record[loop_at(OPERANDS, 0) :]
        count, strides = inner[LOOP_COUNT], inner[FIRST_STRIDE:]
        for line in range(line_count(record, OPERANDS)):
            place = line_offset(record, OPERANDS, line, PLACE) - start
            if strides[PLACE] == 0 and not 0 <= place < size:
                continue
            to = line_offset(record, OPERANDS, line, OUT)
            source = line_offset(record, OPERANDS, line, UPDATE)
            if strides[PLACE] == 0 and strides[OUT] == strides[UPDATE] == 1:
                copy_run(out, to, update, source + place * entry, count)
                continue
            for _ in range(count):
                if 0 <= place < size:
                    out[to] = update[source + place * entry]
                to += strides[OUT]
                source += strides[UPDATE]
                place += strides[PLACE]
        position += record_length(record, OPERANDS)
    return 0
