"""Cases on local worker processes.

A standard pool cannot tell which task killed a worker, and fails all of them or hangs.
Here each worker holds one case at a time, so a death costs exactly that case.
"""

from __future__ import annotations

import multiprocessing
import signal
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING

from tilesim.base import progress
from tilesim.display.text import visible

if TYPE_CHECKING:
    from tilesim.lab.cases import Case
    from tilesim.lab.figures import Result

# GNU OpenMP, which Numba may have started, does not survive a fork.
SPAWN = multiprocessing.get_context("spawn")


class _Worker:
    def __init__(self) -> None:
        self.pipe, theirs = SPAWN.Pipe()
        self._process = SPAWN.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def begin(self, case: Case) -> None:
        with suppress(OSError):  # a dead worker is noticed when its answer is read
            self.pipe.send(case)

    def finish(self) -> Result:
        try:
            outcome: Result = self.pipe.recv()
        except (EOFError, OSError):
            self.stop()
            code = self._process.exitcode or 0
            how = f"signal {-code}: {signal.strsignal(-code)}" if code < 0 else f"status {code}"
            return {"error": f"its worker process died ({how})"}
        return outcome

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def on_processes(cases: Sequence[Case], jobs: int) -> Generator[tuple[int, Result], None, None]:
    """Each case's index and outcome, as they finish."""
    progress.report("Waiting for the workers")
    waiting = deque(enumerate(cases))
    workers: list[_Worker] = []
    busy: dict[_Worker, int] = {}
    try:
        while waiting or busy:
            workers = [worker for worker in workers if not worker.pipe.closed]
            while len(workers) < min(jobs, len(waiting) + len(busy)):
                workers.append(_Worker())
            for worker in workers:
                if waiting and worker not in busy:
                    index, case = waiting.popleft()
                    busy[worker] = index
                    worker.begin(case)
            ready = wait([worker.pipe for worker in busy])
            for worker in [worker for worker in busy if worker.pipe in ready]:
                yield busy.pop(worker), worker.finish()
    finally:
        for worker in workers:
            worker.stop()


def _serve(pipe: Connection) -> None:
    # Ctrl-C reaches every process, and is the parent's to handle: so before the slow import.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from tilesim.lab.cases import Evaluator

    evaluate = Evaluator()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {visible(str(message))}\n"
    with suppress(EOFError, OSError):  # the parent is gone
        while True:
            pipe.send(evaluate(pipe.recv()))
