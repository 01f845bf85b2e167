"""The vertex that gives each field of a packed byte a byte of its own."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.launching import built_in

BOX_FIELDS = 3


@built_in
def unpack(packed: Array, out: Array, boxes: Ints) -> None:
    """Each run of bytes becomes a run of their lowest fields, then one of their next, and so on.

    `boxes` has each box's offset, its number of bytes, and the length of its runs.
    """
    fields = len(out) // len(packed)
    bits = 8 // fields
    for box in range(0, len(boxes), BOX_FIELDS):
        offset, count, run = boxes[box], boxes[box + 1], boxes[box + 2]
        for field in range(fields):
            # Shifted up to the byte's top and down again, a signed field keeps its sign.
            up = 8 - bits * (field + 1)
            for first in range(offset, offset + count, run):
                to = first * fields + field * run
                for i in range(run):
                    out[to + i] = np.int64(packed[first + i]) << up
                    out[to + i] >>= 8 - bits
