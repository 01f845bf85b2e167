"""From the text of `--fix` to values that a baseline can hold."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilesim.base.dtypes import as_numbers
from tilesim.base.errors import Error
from tilesim.formats.arrays import read_array

MOST_ELEMENTS = 2**20  # each result repeats them


def fixed_lists(options: Sequence[str] | None) -> dict[str, list[Any]]:
    """The values of each input, each once: numbers, truth values and nested lists of them."""
    found: dict[str, dict[str, Any]] = {}
    for option in options or ():
        name, _, text = option.partition("=")
        if not name.strip() or not text.strip():
            raise Error(f"--fix takes one NAME=VALUE, and may be repeated; found {option!r}")
        for value in _values(name, text):
            found.setdefault(name.strip(), {})[json.dumps(value)] = value
    return {name: list(values.values()) for name, values in found.items()}


def single_fixed(options: Sequence[str] | None) -> dict[str, Any]:
    lists = fixed_lists(options)
    for name, values in lists.items():
        if len(values) > 1:
            raise Error(
                f"--fix {name} has {len(values)} values; only compare takes more than one."
                " Write an array in brackets, as in [1,2]"
            )
    return {name: values[0] for name, values in lists.items()}


def _values(name: str, text: str) -> list[Any]:
    what = f"--fix {name}"
    arrays = [as_numbers(each, what) for each in _parsed(what, text)]
    for array in arrays:
        if array.size > MOST_ELEMENTS:
            raise Error(f"{what} has {array.size:,} elements, and the limit is {MOST_ELEMENTS:,}")
        if not np.isfinite(array).all():
            raise Error(f"{what} must be finite, since results record it as JSON")
    return [array.tolist() for array in arrays]


def _parsed(what: str, text: str) -> list[Any]:
    if text.lower().endswith(".npy"):
        return [read_array(Path(each.strip())) for each in text.split(",")]
    try:
        return list(json.loads(f"[{text.lower()}]"))
    except (ValueError, RecursionError):
        raise Error(
            f"{what} takes a number, true, false, an array such as [[1,2]], or a .npy file;"
            f" found {text!r}"
        ) from None
