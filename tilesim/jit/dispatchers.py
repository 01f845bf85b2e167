"""How tilesim calls Numba: lazily, cached on disk, and without reference counting."""

from __future__ import annotations

import signal
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.registry import CPUDispatcher

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.jit import callees
from tilesim.jit.cache import UserCache
from tilesim.jit.pipeline import Pipeline, ScalarPipeline

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime a function cannot allocate, but its slices cost nothing.
LEAN: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

if numba.config.DISABLE_JIT:
    raise Error("tilesim's vertices exist only as compiled code; unset NUMBA_DISABLE_JIT")


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Python drops a KeyboardInterrupt that is raised in LLVM's callbacks or finalisers."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived = []
    signal.signal(signal.SIGINT, lambda *details: arrived.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived[0])


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    def compile(self, signature: Any) -> Any:
        with interrupts_deferred():
            return super().compile(signature)


def uncached(function: Callable[..., Any], **options: Any) -> Any:
    """A dispatcher for a user's function, which may use all of Numba."""
    return _Dispatcher(function, targetoptions={"nopython": True, **options})


def cached(
    function: Callable[..., Any], variant: str = "", pipeline: type = Pipeline, **options: Any
) -> Any:
    """A dispatcher with cache files of its own for each `variant`."""
    code = function.__code__
    clone = types.FunctionType(code, function.__globals__, None, None, function.__closure__)
    clone.__qualname__ = f"{function.__name__}_{variant}"
    options = {"nopython": True, **options}
    dispatcher = _Dispatcher(clone, targetoptions=options, pipeline_class=pipeline)
    dispatcher._cache = UserCache(clone)
    return dispatcher


def jit(function: Function) -> Function:
    """A loop that Python calls, always with the same types. It is not vectorised."""
    return cast(Function, cached(function, pipeline=ScalarPipeline, **LEAN))


def helper(function: Function) -> Function:
    """A function that is inlined into the jitted functions that call it. Python can call it too."""
    callees.register(function, **LEAN)
    return function


class _CompileReporter(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if str(function.__module__).startswith("tilesim."):
            progress.report(f"JIT-compiling {function.__name__.strip('_')} (first use only)")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileReporter())
