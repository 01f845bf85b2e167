"""Work that is done once in a compilation, or in several of one model."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple, cast
from weakref import WeakValueDictionary

from tilesim.layouts import Layout

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
# Most results take about 150 kB on 1,472 tiles, but a layout in many passes takes megabytes.
MOST_RECENT, MOST_RECENT_TABLE_BYTES = 1200, 150_000_000
_ABSENT = object()


class Memo:
    def __init__(self) -> None:
        self._recent: dict[Hashable, object] = {}
        self._older: dict[Hashable, object] = {}
        # Equal ops share code only if they have the very same fragment.
        self._in_use: WeakValueDictionary[Hashable, object] = WeakValueDictionary()
        self._layouts: WeakValueDictionary[Hashable, Layout] = WeakValueDictionary()
        self._table_bytes = 0  # of the recent layouts
        self.lasting: dict[Hashable, Any] = {}  # results that are small, and slow to work out

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """The arguments are the key, so it holds all that a pure function's result depends on."""
        key = function, _key(arguments)
        result = self._recent.get(key, _ABSENT)
        if result is _ABSENT:
            if self._older:
                result = self._older.get(key, self._in_use.get(key, _ABSENT))
            if result is _ABSENT:
                result = self._held_once(function(*arguments))
            self._recent[key] = result
        return cast(Result, result)

    def _held_once(self, result: object) -> object:
        """Different work often gives equal layouts, and their tables are most of the memory."""
        if not isinstance(result, Layout):
            return result
        held = self._layouts.setdefault(_identity(result), result)
        if held is result:
            self._table_bytes += result.rows.nbytes
        return held

    def trim(self) -> None:
        """If there are many results, free those that were not asked for lately and are unused."""
        if len(self._recent) > MOST_RECENT or self._table_bytes > MOST_RECENT_TABLE_BYTES:
            for key, result in self._older.items():
                with suppress(TypeError):  # a plain value, such as a tuple
                    self._in_use[key] = result
            self._recent, self._older, self._table_bytes = {}, self._recent, 0

    def clear(self) -> None:
        for results in (self._recent, self._older, self._in_use, self._layouts, self.lasting):
            results.clear()


class SharedMemo:
    """For compilations of one model in turn. It is emptied once this is no longer held."""

    def __init__(self) -> None:
        self._setting: Hashable = None
        self._memo = Memo()

    def at(self, setting: Hashable) -> Memo:
        """`setting` is what results depend on beside their keys. Only the last one's are kept."""
        if setting != self._setting:
            self._memo.clear()
            self._setting, self._memo = setting, Memo()  # an earlier plan may still use the old one
        return self._memo

    def __del__(self) -> None:
        self._memo.clear()


def _identity(layout: Layout) -> Hashable:
    return layout.key, layout.tiles, layout.dense


def _key(arguments: tuple[Any, ...]) -> Hashable:
    """Layouts go by their tables, since their own equality is slow and ignores the boxes."""
    keys = list(arguments)
    for position, argument in enumerate(arguments):
        if type(argument) is tuple:
            keys[position] = _key(argument)
        elif isinstance(argument, Layout):
            keys[position] = _identity(argument)
    return tuple(keys)
