"""The engine that plans have in common. It starts at their first run, and threads take turns."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

from tilesim.base.dtypes import Array
from tilesim.engine.engine import Engine
from tilesim.engine.host import host_bytes, require_host_memory
from tilesim.program.program import Program, Step, joined


class Keeper(Protocol):
    def state(self, name: str, replica: int) -> Array: ...

    def set_state(self, name: str, values: Any, replica: int | None) -> None: ...


class Machine:
    def __init__(self, programs: Sequence[Program], checks: Sequence[Callable[[], None]] = ()):
        self.programs, self._checks = programs, checks
        self.lock = threading.RLock()
        self.watched: dict[Program, Callable[[], Sequence[Step]]] = {}
        self.keepers: dict[str, Keeper] = {}  # for a weight, a program that has its master
        self.engine: Engine | None = None

    @cached_property
    def host_bytes(self) -> int:
        return host_bytes(joined(self.programs))

    def started(self) -> Engine:
        if self.engine is None:
            require_host_memory(self.host_bytes)
            for check in self._checks:
                check()
            watched = {program: steps() for program, steps in self.watched.items()}
            self.engine = Engine(self.programs, watched)
        return self.engine

    def reset(self) -> None:
        with self.lock:
            self.engine = None
