"""The vertex that checks a loss's labels."""

from __future__ import annotations

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.launching import built_in, fault

IGNORED = -100  # as in torch


@built_in
def checked_labels(labels: Array, out: Array, classes: Ints) -> int:
    """A label that is ignored becomes 0."""
    for i in range(len(labels)):
        if labels[i] == IGNORED:
            out[i] = 0
        elif 0 <= labels[i] < classes[0]:
            out[i] = labels[i]
        else:
            return fault(0, i)
    return 0
