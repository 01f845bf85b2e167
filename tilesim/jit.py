"""How tilesim calls Numba: lazily, cached on disk, and without reference counting."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from tilesim import progress
from tilesim.jit_cache import UserCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime a function cannot allocate, but its slices cost nothing.
LEAN: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def cached(function: Callable[..., Any], variant: str = "", **options: Any) -> Any:
    """A dispatcher with a cache file of its own for each `variant`.

    Processes that add different signatures to one cache file at once can mix them up.
    """
    code = function.__code__
    clone = types.FunctionType(code, function.__globals__, None, None, function.__closure__)
    clone.__qualname__ = f"{function.__name__}_{variant}"
    dispatcher = numba.njit(**options)(clone)
    dispatcher._cache = UserCache(clone)
    return dispatcher


def jit(function: Function) -> Function:
    """A loop that Python calls, always with the same types."""
    return cast(Function, cached(function, **LEAN))


def helper(function: Function) -> Function:
    """A function that only other jitted functions call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **LEAN)(function))


def portable(function: Function) -> Function:
    """A small function that both Python and jitted functions call."""
    return cast(Function, register_jitable(forceinline=True, **LEAN)(function))


class _CompileReporter(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if str(function.__module__).startswith("tilesim."):
            progress.report(f"JIT-compiling {function.__name__.strip('_')} (first use only)")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileReporter())
