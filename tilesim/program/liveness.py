"""When variables are live. The allocator, overwriting and the search all ask here.

A variable is live from its first use to its last. One that is used both inside a loop and outside
it must survive every iteration, so it is live for the whole loop. One that two stages of a pipeline
share holds a value from beat to beat, so it is live for the whole pipeline.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from tilesim.program.tree import Extent, Outline

Key = TypeVar("Key", bound=Hashable)


class Touching(Protocol):
    @property
    def reads(self) -> list[int]: ...

    @property
    def writes(self) -> list[int]: ...


Leaf = TypeVar("Leaf", bound=Touching)


class Liveness(Generic[Key]):
    """Uses can come and go, so that a search need not start afresh after a move."""

    def __init__(self, loops: Iterable[Extent] = (), sections: Sequence[Extent] = ()) -> None:
        """`sections` are the stages and links of a pipeline, which is among the `loops`."""
        self._sections = sections
        self._section_at = {
            position: each for each in sections for position in range(each.first, each.last + 1)
        }
        self._uses: dict[Key, dict[Hashable, int]] = defaultdict(dict)
        self._loops_at: dict[int, list[Extent]] = defaultdict(list)
        for loop in loops:
            for position in range(loop.first, loop.last + 1):
                self._loops_at[position].append(loop)

    def add(self, variable: Key, user: Hashable, position: int) -> None:
        self._uses[variable][user] = position

    def add_all(self, variables: Iterable[Key], position: int) -> None:
        """The position is also their user."""
        for variable in variables:
            self._uses[variable][position] = position

    def remove(self, variable: Key, user: Hashable) -> None:
        self._uses[variable].pop(user, None)

    def users(self, variable: Key) -> Iterable[Hashable]:
        return self._uses[variable].keys()

    def lifetime(self, variable: Key) -> Extent | None:
        positions = self._uses[variable].values()
        if not positions:
            return None
        first_use, last_use = min(positions), max(positions)
        if not self._loops_at:
            return Extent(first_use, last_use)
        first, last = first_use, last_use
        section = self._section_at.get(first_use)
        if section is not None and not section.holds(last_use):
            first, last = self._sections[0].first - 1, max(last, self._sections[-1].last)
        for loop in self._loops_at.get(first_use, ()):
            if not loop.holds(last_use):
                first = min(first, max(loop.first - 1, 0))
        for loop in self._loops_at.get(last_use, ()):
            if not loop.holds(first_use):
                last = max(last, loop.last)
        return Extent(first, last)

    def lifetimes(self) -> dict[Key, Extent]:
        found = {variable: self.lifetime(variable) for variable in self._uses}
        return {variable: extent for variable, extent in found.items() if extent is not None}

    def dies_at(self, variable: Key, position: int) -> bool:
        """Whether nothing after this position needs the variable, in this iteration or the next."""
        lifetime = self.lifetime(variable)
        if lifetime is None or lifetime.last != position:
            return False
        return all(loop.holds(lifetime.first) for loop in self._loops_at.get(position, ()))


def liveness_of(outline: Outline[Leaf]) -> Liveness[int]:
    """Of a program's variables, or of a fragment's slots."""
    liveness = Liveness[int](outline.repeats, outline.sections)
    for position, leaf in enumerate(outline.leaves):
        liveness.add_all(leaf.reads + leaf.writes, position)
    return liveness
