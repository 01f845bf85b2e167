"""A comparison's results: their contests, and their JSON and CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from tilesim.lab.figures import Result
from tilesim.program.profile import SCALARS
from tilesim.text import dims_text, visible

FORMAT = 1
FORMULA_STARTS = ("=", "+", "-", "@")
# The document, its results, a result, its ops: each op is then one line of a diff.
OPEN_LEVELS = 4


def contests(results: Sequence[Result]) -> list[list[Result]]:
    """The results that differ only in strategy, together."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        key = json.dumps([result[name] for name in ("model", "dims", "target", "tiles")])
        groups.setdefault(key, []).append(result)
    return list(groups.values())


def json_text(fields: Mapping[str, Any], levels: int = OPEN_LEVELS) -> str:
    """One JSON object with its format. Whatever lies deeper than `levels` stays on one line."""
    return _json({"format": FORMAT, **fields}, levels, "") + "\n"


def _json(value: Any, levels: int, indent: str) -> str:
    inner = indent + "  "
    if levels and isinstance(value, dict) and value:
        opening, closing = "{}"
        lines = [f"{json.dumps(key)}: {_json(x, levels - 1, inner)}" for key, x in value.items()]
    elif levels and isinstance(value, list) and value and isinstance(value[0], dict):
        opening, closing = "[]"
        lines = [_json(each, levels - 1, inner) for each in value]
    else:
        return json.dumps(value)
    return f"{opening}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{closing}"


def csv_text(results: Sequence[Result]) -> str:
    """A row for each result. Each dim also has a column of its own, to plot against."""
    dims = dict.fromkeys(name for result in results for name in result["dims"])
    fields = ("model", "dims", "target", "tiles", "strategy", *SCALARS, "error")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*fields, *(_cell(f"dim_{name}") for name in dims)])
    for result in results:
        row = {**result, "dims": dims_text(result["dims"])}
        cells = [*(row.get(field) for field in fields), *map(result["dims"].get, dims)]
        writer.writerow(map(_cell, cells))
    return text.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
