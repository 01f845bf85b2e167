"""Long arrays made small for a page. `unpack` in `templates/page.js` reads them."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence

import numpy as np

from tilesim.base.dtypes import Array, Ints


def packed(numbers: Array) -> str:
    """Differences between neighbours repeat far more than the numbers do, so they deflate well."""
    differences = np.diff(np.ravel(numbers), prepend=0).astype("<f8")
    return base64.b64encode(zlib.compress(differences.tobytes())).decode()


def packed_runs(rows: Sequence[Ints]) -> dict[str, str]:
    """Rows of one length, end to end: where each run of equal numbers starts, and its number."""
    starts, values = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for number, row in enumerate(rows):
        changes = np.flatnonzero(np.diff(row, prepend=-1))
        starts.append(number * len(row) + changes)
        values.append(row[changes])
    return {"starts": packed(np.concatenate(starts)), "values": packed(np.concatenate(values))}
