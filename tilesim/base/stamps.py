"""Telling whether a file has changed, without reading it."""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

from tilesim.base.errors import Error

SECOND = 10**9
# File times move in ticks: of the kernel's timer, or of up to two seconds where they are whole.
FINE_TICK, COARSE_TICK = SECOND // 50, 2 * SECOND


class _Status(NamedTuple):
    inode: int
    size: int
    written: int
    changed: int  # which no program can set back


class Stamp:
    """A file as it was when this was made."""

    def __init__(self, path: Path) -> None:
        self.path, self._status = path, _status(path)

    def settle(self) -> None:
        """Wait out the tick of the last change, within which another would leave no trace."""
        if self._status is not None:
            last = self._status.changed
            tick = FINE_TICK if last % SECOND else COARSE_TICK
            time.sleep(min(max(last + tick - time.time_ns(), 0), tick) / SECOND)

    def require_unchanged(self, since: str, way_out: str) -> None:
        if (now := _status(self.path)) != self._status:
            what = "has changed" if now else "was moved or deleted"
            raise Error(f"{self.path} {what} since {since}; {way_out}")


def _status(path: Path) -> _Status | None:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return _Status(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
