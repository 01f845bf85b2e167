"""What the members hold in Streaming Memory, as arrays on the host."""

from __future__ import annotations

import numpy as np

from tilesim.base import progress
from tilesim.base.dtypes import Array
from tilesim.base.members import of_members
from tilesim.program.program import Program


class StreamingMemory:
    """A run fetches from `earlier` and stores in `present`, so that it can be taken back."""

    def __init__(self, program: Program) -> None:
        self.earlier: list[dict[str, Array]] = [{} for _ in range(program.members)]
        self.present: list[dict[str, Array]] = [{} for _ in range(program.members)]
        for done, (name, remote) in enumerate(program.remote.items()):
            progress.report("Loading Streaming Memory", done, len(program.remote))
            for member, array in enumerate(of_members(remote.values, program.members)):
                self.present[member][name] = array.copy() if remote.is_state else array
                self.earlier[member][name] = np.empty_like(array) if remote.is_state else array

    def swap(self) -> None:
        self.earlier, self.present = self.present, self.earlier
