"""All that the command prints goes through here, as text: never as markup or escape sequences."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tilesim.base.errors import Error
from tilesim.display.text import visible, visible_lines

COLUMN_GAP = 2
NARROWEST_TEXT = 12


def prepare_streams() -> None:
    """Neither a closed stream nor a narrow encoding may stop a command."""
    # Each takes the lowest free descriptor, which is the one that was closed.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def console(stderr: bool = False, width: int | None = None) -> Console:
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def write(text: str, stream: TextIO | None = None) -> None:
    """A reader that has left, as `head` does, changes neither the work nor the exit status."""
    stream = stream or sys.stdout
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as cause:
        # Python flushes again at exit, and would fail again.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is sys.stdout and not isinstance(cause, BrokenPipeError):
            raise Error(f"cannot write to standard output: {cause.strerror}") from None


def note(text: str) -> None:
    write(visible_lines(text) + "\n", sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Each warning is one line, once, with no file name or source code."""
    shown = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            note(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def say(text: str = "", style: str = "") -> None:
    """Lines are left to the terminal to wrap, so that they can be searched and copied."""
    _show(Text(visible_lines(text), style), console(), soft_wrap=True)


def heading(text: str) -> None:
    """Wrapped between words."""
    lines = Text(visible(text), "bold").wrap(console(), console().width)
    for line in lines:
        say(line.plain.rstrip(), "bold")


def blocks() -> str:
    """Characters for the columns of a chart, from empty to full."""
    return " ....:::#" if console().options.ascii_only else " ▁▂▃▄▅▆▇█"


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    numbers: Collection[int],
    styles: Sequence[str] = (),
) -> None:
    """The columns in `numbers` are never cut or wrapped, however narrow the terminal is."""
    cells = [[visible(cell) for cell in row] for row in rows]
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    needed = 0
    for index, header in enumerate(headers):
        if index in numbers:
            grid.add_column(header, justify="right", no_wrap=True)
            column = [header, *(row[index] for row in cells)]
            needed += COLUMN_GAP + max(map(len, column))
        else:
            grid.add_column(header, overflow="fold")
            needed += COLUMN_GAP + NARROWEST_TEXT
    for index, row in enumerate(cells):
        grid.add_row(*map(_indented, row), style=styles[index] if styles else None)
    _show(grid, console(width=max(console().width, needed)))


def _indented(cell: str) -> RenderableType:
    """A cell that folds keeps its indent on every line."""
    text = cell.lstrip(" ")
    return Text(cell) if text == cell else Padding.indent(Text(text), len(cell) - len(text))


def _show(content: RenderableType, screen: Console, soft_wrap: bool = False) -> None:
    # Rich would end the process on a closed pipe, so it only renders.
    with screen.capture() as captured:
        screen.print(content, soft_wrap=soft_wrap)
    write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))
