"""A comparison's results as JSON and CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Sequence
from typing import Any

from tilesim.display.settings import DEFAULT_OPTIONS, chips_of, chosen_options, fixed_texts
from tilesim.display.text import dims_text, indented_json, visible
from tilesim.lab.figures import Result
from tilesim.program.profile import SCALARS

FORMAT = 2
# What the list of options may name.
LISTED = ("chips", *DEFAULT_OPTIONS, "set", "fixed")
DECODER_FIELDS = ("first_token_seconds", "tokens_per_second", "weight_bytes", "cache_bytes")
FORMULA_STARTS = ("=", "+", "-", "@")
# The document, its results, a result, its ops: each op is then one line of a diff.
OPEN_LEVELS = 4


def baseline_text(entries: Collection[Result], **fields: Any) -> str:
    """It lists the options that `entries` choose, so that a reader can refuse one it lacks."""
    chosen = dict.fromkeys(name for entry in entries for name in chosen_options(entry))
    if any(chips_of(entry) > 1 for entry in entries):
        chosen["chips"] = None
    for name in ("set", "fixed"):
        if any(name in entry for entry in entries):
            chosen[name] = None
    return indented_json({"format": FORMAT, "options": list(chosen), **fields}, OPEN_LEVELS) + "\n"


def csv_text(results: Sequence[Result], more: Sequence[str] = ()) -> str:
    """A row for each result. Each dim and each key that is set has a column to plot against."""
    dims = dict.fromkeys(name for result in results for name in result["dims"])
    keys = dict.fromkeys(key for result in results for key in result.get("set", ()))
    fields = ["model", "dims", "target", "tiles", "strategy", *SCALARS]
    fields += ["items_per_second", "bytes_per_tile", "cost_revision", *LISTED]
    fields += [name for name in DECODER_FIELDS if any(name in result for result in results)]
    fields += ["fits_at_proportion", *more, "error"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        [*fields, *(_cell(f"dim_{name}") for name in dims), *(f"set_{key}" for key in keys)]
    )
    for result in results:
        changes = result.get("set", {})
        row = {**result, "dims": dims_text(result["dims"]), "set": dims_text(changes)}
        row["fixed"] = dims_text(fixed_texts(result.get("fixed")))
        cells = [*(row.get(field) for field in fields), *map(result["dims"].get, dims)]
        writer.writerow(map(_cell, [*cells, *map(changes.get, keys)]))
    return text.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
