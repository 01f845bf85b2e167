"""Work that is done once in a compilation."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar, TypeVarTuple, cast

from tilesim.layouts import Layout

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Memo:
    def __init__(self) -> None:
        self._results: dict[Hashable, object] = {}

    def __len__(self) -> int:
        return len(self._results)

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """The arguments are the key, so it holds all that a pure function's result depends on."""
        key = function, _key(arguments)
        try:
            return cast(Result, self._results[key])
        except KeyError:
            pass
        self._results[key] = result = function(*arguments)
        return result

    def keep_only(self, results: Iterable[object]) -> None:
        kept = {id(result) for result in results}
        self._results = {key: each for key, each in self._results.items() if id(each) in kept}


def _key(argument: Any) -> Hashable:
    """Layouts go by their tables, since their own equality is slow and ignores the boxes."""
    if isinstance(argument, Layout):
        return argument.key
    if type(argument) is tuple:
        return tuple(map(_key, argument))
    return cast(Hashable, argument)
