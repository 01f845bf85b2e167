"""The `tilesim` command."""

from __future__ import annotations

from collections.abc import Sequence

from tilesim.cli import terminal
from tilesim.cli.app import app
from tilesim.cli.status import Status
from tilesim.errors import Error


def main(arguments: Sequence[str] | None = None) -> None:
    terminal.prepare_streams()
    try:
        with terminal.plain_warnings():
            app(arguments, prog_name="tilesim")
    except (Error, MemoryError) as refusal:
        reason = refusal if isinstance(refusal, Error) else f"out of host memory. {refusal}"
        terminal.note(f"error: {reason}")
        raise SystemExit(Status.BAD_INPUT) from None
