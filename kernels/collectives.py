"""The vertices of a ring. A tile's data is as many pieces as the ring has members.

`turns` is the ring's size, the way round it (1 or -1), and `first` and `each`: at iteration `i` of
its loop, a member works on the piece of the member `first + each * i` places behind it.
"""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.copies import copy_run
from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import built_in, fault


@helper
def _piece(rank: Array, turn: Array, turns: Ints, length: int, end: int) -> tuple[int, int]:
    """Its start, and how many of its elements are before the end."""
    size, way, first, each = turns[0], turns[1], turns[2], turns[3]
    start = min((rank[0] - way * (first + each * turn[0])) % size * length, end)
    return start, min(length, end - start)


@built_in
def take_piece(x: Array, rank: Array, turn: Array, piece: Array, turns: Ints) -> None:
    start, count = _piece(rank, turn, turns, len(piece), len(x))
    if count:
        copy_run(piece, 0, x, start, count)


@built_in
def put_piece(piece: Array, rank: Array, turn: Array, out: Array, turns: Ints) -> None:
    start, count = _piece(rank, turn, turns, len(piece), len(out))
    if count:
        copy_run(out, start, piece, 0, count)


@built_in
def add_piece(x: Array, inbox: Array, rank: Array, turn: Array, piece: Array, turns: Ints) -> None:
    """With `turns[4]` it keeps a running mean, which cannot overflow as a sum of halves can."""
    start, count = _piece(rank, turn, turns, len(piece), len(x))
    own = np.float32(1 / (turn[0] + 2) if turns[4] else 1)
    others = np.float32(1 - own if turns[4] else 1)
    for i in range(count):
        write(piece, i, read(inbox, i) * others + read(x, start + i) * own)


@built_in
def own_rows(index: Array, rank: Array, out: Array, sizes: Ints) -> int:
    """Each index as a row of the member's own block of a table, or -1 if it is another's."""
    lowest, rows, block = sizes[0], sizes[1], sizes[2]
    for i in range(len(index)):
        if not lowest <= index[i] < rows:
            return fault(0, i)
        row = np.int64(index[i]) % rows - rank[0] * block
        out[i] = row if 0 <= row < block else -1
    return 0
