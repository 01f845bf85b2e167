"""The memory that code takes on a tile, after Poplar's profiles; see docs/targets.md."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

POINTER_BYTES = 4
# A vertex's sizes and offsets fit 16 bits, as a tile's memory does.
FIELD_BYTES = 2
# A step's control code: its sync and its launch.
COMPUTE_CONTROL_BYTES = 8
EXCHANGE_CONTROL_BYTES = 12
SYNC_BYTES = 4  # one instruction, on a tile that sits an exchange out
LOOP_CONTROL_BYTES = 16
CALL_CONTROL_BYTES = 8
COPY_VERTEX_BYTES = 200


@dataclass(frozen=True)
class Footprint:
    """The bytes that a vertex takes on each tile that runs it.

    `code` is paid once for a type of vertex. `state` is paid at each place that launches it,
    besides a pointer for each operand; by default it is the size of the params. `scratch` is live
    only while the vertex runs. Those two are one number, or one for each tile.
    """

    code: int = 400
    state: Any = None
    scratch: Any = 0
