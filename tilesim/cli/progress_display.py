"""While a command works: progress on standard error, and nothing on standard output."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.cli import terminal
from tilesim.display.text import visible

STDOUT, STDERR = 1, 2
# Seconds between the lines of a log. Quick work prints none, and no work prints more than these.
LOG_PAUSES = (3.0, 10.0, 30.0, 120.0, 600.0)


class Activity:
    """What is going on. A display reads it at its own pace, so reporting costs almost nothing."""

    def __init__(self) -> None:
        self._stage = ("Starting", 0, 0)
        self._cases = (0, 0)

    def on_stage(self, stage: str, done: int, total: int) -> None:
        self._stage = stage, done, total

    def on_cases(self, done: int, total: int) -> None:
        self._cases = done, total

    def __str__(self) -> str:
        stage, done, total = self._stage
        finished, cases = self._cases
        text = visible(stage)
        if total:
            text += f" {done:,}/{total:,}"
        return f"{finished:,} of {cases:,} cases done. {text}" if cases else text


@contextmanager
def working() -> Iterator[Activity]:
    activity = Activity()
    display = _spinner if sys.stderr.isatty() else _log
    try:
        with _stdout_to_stderr(), display(activity), progress.listening(activity.on_stage):
            yield activity
    except SystemExit as cause:  # its status would pass for ours
        raise Error(f"a model or strategy file called sys.exit({cause.code!r})") from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """For what users' files print. The descriptor covers C libraries and worker processes."""
    stdout, saved = sys.stdout, os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        terminal.write("", stdout)
        os.dup2(saved, STDOUT)
        os.close(saved)


@contextmanager
def _spinner(activity: Activity) -> Iterator[None]:
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("line")

    def frame() -> Spinner:
        spinner.update(text=Text(str(activity)))
        return spinner

    with Live(console=terminal.console(stderr=True), get_renderable=frame, transient=True):
        yield


@contextmanager
def _log(activity: Activity) -> Iterator[None]:
    finished = threading.Event()

    def keep_log() -> None:
        for pause in LOG_PAUSES:
            if finished.wait(pause):
                return
            terminal.note(f"{activity} ...")

    logger = threading.Thread(target=keep_log, daemon=True)
    logger.start()
    try:
        yield
    finally:
        finished.set()
        logger.join()
