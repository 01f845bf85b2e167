"""What the members hold in Streaming Memory, as arrays on the host."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tilesim.base import progress
from tilesim.base.dtypes import Array
from tilesim.base.members import of_members
from tilesim.program.actions import Streaming
from tilesim.program.program import Program, Remote


class StreamingMemory:
    """Each tensor has an array for each member.

    What a run overwrites stays in `spare`, so that the run can be taken back.
    """

    def __init__(self, program: Program) -> None:
        self.present: dict[Remote, list[Array]] = {}
        self.spare: dict[Remote, list[Array]] = {}
        for done, remote in enumerate(program.remote.values()):
            progress.report("Loading Streaming Memory", done, len(program.remote))
            arrays = list(of_members(remote.values, program.members))
            self.present[remote] = [x.copy() for x in arrays] if remote.is_state else arrays
            if remote.is_state:
                self.spare[remote] = list(map(np.empty_like, arrays))

    def swap(self, stored: Iterable[Remote]) -> None:
        for remote in stored:
            self.present[remote], self.spare[remote] = self.spare[remote], self.present[remote]


def stored_by(program: Program) -> set[Remote]:
    actions = (step.action for step in program.steps)
    return {
        program.remote[x.name] for x in actions if isinstance(x, Streaming) and x.kind == "store"
    }
