"""How much of each chip's Streaming Memory a program takes."""

from __future__ import annotations

from tilesim.base.errors import OutOfMemoryError
from tilesim.program.actions import Streaming
from tilesim.program.program import Program, Remote


def streaming_memory_bytes(*programs: Program) -> int:
    """Of the chip that has the most. Each holds what it fetches or stores."""
    held: list[set[Remote]] = [set() for _ in range(programs[0].target.chips)]
    for program in programs:
        for step in program.steps if program.remote else ():
            if isinstance(step.action, Streaming):
                held[step.purpose.chip].add(program.remote[step.action.name])
    return max(sum(each.nbytes for each in own) for own in held)


def require_streaming_memory(*programs: Program) -> None:
    needed, size = streaming_memory_bytes(*programs), programs[0].target.streaming_bytes
    if needed > size:
        raise OutOfMemoryError(
            f"the plan keeps {needed:,} B in one chip's Streaming Memory, which holds {size:,} B;"
            " use more chips, half precision, or a target with more streaming_bytes"
        )
