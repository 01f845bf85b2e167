"""Arrays over tiles, of which equal ones are held once. A long program repeats most of them."""

from __future__ import annotations

import numpy as np
import xxhash

from tilesim.base.dtypes import Ints


class SharedRows:
    def __init__(self) -> None:
        self._rows: dict[int, Ints] = {}

    def __call__(self, row: Ints) -> Ints:
        row = np.ascontiguousarray(row, np.int64)
        return self._rows.setdefault(xxhash.xxh3_128_intdigest(row.data), row)
