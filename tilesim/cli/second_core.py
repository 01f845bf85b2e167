"""On a first use, another core compiles some of the loops that planning will need."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from tilesim.jit.folder import cache_folder


@contextmanager
def helped_by_a_second_core() -> Iterator[None]:
    """The two share only the cache, so a helper that is late or fails costs nothing."""
    is_first_use = not os.path.exists(cache_folder(os.environ.get("NUMBA_CACHE_DIR", "")))
    with ExitStack() as cleanup:
        if is_first_use and (os.cpu_count() or 1) > 1:
            with suppress(OSError):  # the host has no room for another process
                helper = cleanup.enter_context(_started_helper())
                cleanup.callback(helper.kill)
        yield


def _started_helper() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "tilesim.program.warm_up"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
