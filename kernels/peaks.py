"""How the host watches for halves that have left their range. It is no part of a program."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.base.halves import SIZE_BITS
from tilesim.kernels.launching import built_in


@built_in
def note_peak(bits: Array, peak: Array) -> None:
    largest = np.uint16(peak[0])
    for i in range(len(bits)):
        size = np.uint16(bits[i] & np.uint16(SIZE_BITS))
        largest = size if size > largest else largest
    peak[0] = largest
