"""From the text of options to values."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tilesim.base.errors import Error

# No leading zeros, so that 100,000 is not read as the list 100 and 0.
WHOLE_NUMBER = re.compile(r"0|[1-9](_?[0-9]){0,17}")


def comma_list(options: Sequence[str] | None, what: str) -> list[str]:
    """The entries of an option that may also be repeated, each once."""
    entries = [entry.strip() for option in options or () for entry in option.split(",")]
    if "" in entries:
        raise Error(f"{what} has an empty entry: {','.join(options or ())!r}")
    return list(dict.fromkeys(entries))


def number_list(options: Sequence[str] | None, what: str) -> list[int]:
    entries = comma_list(options, what)
    if not all(map(WHOLE_NUMBER.fullmatch, entries)):
        raise Error(
            f"{what} takes whole numbers from 0, with no thousands separators;"
            f" found {','.join(options or ())!r}"
        )
    return list(dict.fromkeys(map(int, entries)))


def dim_lists(options: Sequence[str] | None) -> dict[str, list[int]]:
    texts: dict[str, list[str]] = {}
    for option in options or ():
        name, _, sizes = option.rpartition("=")
        if not name or re.search("=[0-9]", name):
            raise Error(f"--dim takes one NAME=SIZE, and may be repeated; found {option!r}")
        texts.setdefault(name.strip(), []).append(sizes)
    return {name: number_list(sizes, f"--dim {name}") for name, sizes in texts.items()}


def single_dims(options: Sequence[str] | None) -> dict[str, int]:
    lists = dim_lists(options)
    for name, sizes in lists.items():
        if len(sizes) > 1:
            raise Error(f"--dim {name} has {len(sizes)} sizes; only compare takes more than one")
    return {name: sizes[0] for name, sizes in lists.items()}


def require_writable(*paths: Path | None) -> None:
    """Find a bad output path before the work, not after it."""
    for path in filter(None, paths):
        if os.path.isdir(path):
            raise Error(f"cannot write {path}: it is a folder")
        try:
            if path.is_file() or not path.exists():  # a pipe or a device needs no draft beside it
                tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as cause:
            raise Error(f"cannot write {path}: {cause.strerror}") from None
