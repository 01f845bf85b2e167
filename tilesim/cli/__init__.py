"""The `tilesim` command."""

from __future__ import annotations

import atexit
import gc
import traceback
from collections.abc import Sequence

import typer

from tilesim.base.errors import Error
from tilesim.cli import terminal
from tilesim.cli.app import app
from tilesim.cli.second_core import helped_by_a_second_core
from tilesim.cli.status import Status

# Imports, plans and Numba make millions of objects and little garbage. Python's default is 700.
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main(arguments: Sequence[str] | None = None) -> None:
    terminal.prepare_streams()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # spares the collections of Python's shutdown
    try:
        with terminal.plain_warnings(), helped_by_a_second_core():
            _command(arguments)
    except (Error, MemoryError) as refusal:
        reason = refusal if isinstance(refusal, Error) else f"out of host memory. {refusal}"
        terminal.note(f"error: {reason}")
        raise SystemExit(Status.BAD_INPUT) from None
    except Exception:  # Python would exit 1, which means a drift
        terminal.note(f"{traceback.format_exc()}error: tilesim failed unexpectedly, as shown above")
        raise SystemExit(Status.BAD_INPUT) from None


def _command(arguments: Sequence[str] | None) -> None:
    try:
        app(arguments, prog_name="tilesim")
    except SystemExit as stop:
        # Typer itself exits 1 on an EOFError or a broken pipe.
        if stop.code == Status.NOT_MET and not isinstance(stop.__context__, typer.Exit):
            raise RuntimeError("the command was aborted") from stop
        raise
