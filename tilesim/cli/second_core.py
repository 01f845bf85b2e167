"""On a first use, another core compiles some of the loops that planning will need."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from numba.core import event


class _Starter(event.Listener):  # type: ignore[misc]
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup, self._is_wanted = cleanup, (os.cpu_count() or 1) > 1

    def on_start(self, started: Any) -> None:
        """Every plan begins with layouts, so one of their loops tells that the cache is empty."""
        module = str(started.data["dispatcher"].py_func.__module__)
        if self._is_wanted and module == "tilesim.layouts.table":
            self._is_wanted = False
            with suppress(OSError):  # the host has no room for another process
                self._start()

    def _start(self) -> None:
        helper = subprocess.Popen(
            [sys.executable, "-P", "-m", "tilesim.program.warm_up"],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._cleanup.enter_context(helper)
        self._cleanup.callback(helper.kill)

    def on_end(self, ended: Any) -> None:
        pass


@contextmanager
def helped_by_a_second_core() -> Iterator[None]:
    """The two share only the cache, so a helper that is late or fails costs nothing."""
    with ExitStack() as cleanup, event.install_listener("numba:compile", _Starter(cleanup)):
        yield
