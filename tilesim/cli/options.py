"""From the text of options to values."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from tilesim.base.errors import Error
from tilesim.lab.target_keys import require_key

# No leading zeros, so that 100,000 is not read as the list 100 and 0.
WHOLE_NUMBER = re.compile(r"0|[1-9](_?[0-9]){0,17}")
DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")

Count = TypeVar("Count")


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


def setting_lists(options: Sequence[str] | None) -> dict[str, list[Any]]:
    """The values of each key of `--set`. The target refuses those that are out of range."""
    texts: dict[str, list[str]] = {}
    for option in options or ():
        key, equals, values = option.partition("=")
        if not equals or "=" in values:
            raise Error(f"--set takes one KEY=VALUE, and may be repeated; found {option!r}")
        require_key(key := key.strip().replace("-", "_"))
        texts.setdefault(key, []).append(values)
    return {
        key: list(dict.fromkeys(_setting(key, each) for each in comma_list(values, f"--set {key}")))
        for key, values in texts.items()
    }


def _setting(key: str, text: str) -> str | float:
    if key == "name":
        return text
    if WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if not DECIMAL.fullmatch(text):
        raise Error(
            f"--set {key} takes numbers with no units or thousands separators; found {text!r}"
        )
    return float(text)


def single_settings(options: Sequence[str] | None) -> dict[str, Any]:
    lists = setting_lists(options)
    for key, values in lists.items():
        if len(values) > 1:
            raise Error(f"--set {key} has {len(values)} values; only compare takes more than one")
    return {key: values[0] for key, values in lists.items()}


def count_of(key: str, flagged: Count, from_set: Count | None) -> Count:
    """Tiles and chips have flags of their own too."""
    if flagged not in (None, []) and from_set is not None:
        raise Error(f"--{key} and --set {key} are the same; give one")
    return flagged if from_set is None else from_set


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
