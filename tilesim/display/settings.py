"""What a result was planned for: its model, dims, target, tiles, chips and options."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any

from tilesim.base.options import Options
from tilesim.display.text import counted, dims_text

DEFAULT_OPTIONS: Mapping[str, Any] = vars(Options())
LONGEST_VALUE = 24


def options_of(result: Mapping[str, Any]) -> dict[str, Any]:
    """Options are flat fields of a result. One that is missing had its default."""
    found = {name: result.get(name, default) for name, default in DEFAULT_OPTIONS.items()}
    return {name: tuple(x) if isinstance(x, list) else x for name, x in found.items()}


def chosen_options(result: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not at their defaults."""
    options = options_of(result)
    return {name: value for name, value in options.items() if value != DEFAULT_OPTIONS[name]}


def fixed_texts(fixed: Mapping[str, Any] | None) -> dict[str, str]:
    """The values of fixed inputs. A long one is cut, and gets a checksum to tell it from others."""
    texts = {}
    for name, value in (fixed or {}).items():
        text = json.dumps(value, separators=(",", ":"))
        if len(text) > LONGEST_VALUE:
            text = f"{text[: LONGEST_VALUE // 2]}...#{zlib.crc32(text.encode()):08x}"
        texts[name] = text
    return texts


def chips_of(result: Mapping[str, Any]) -> int:
    """A result from before there were several has one."""
    return int(result.get("chips", 1))


def hardware_text(tiles: int | None, chips: int) -> str:
    """One chip goes without saying."""
    counts = [counted(chips, "chip")] if chips > 1 else []
    if tiles:
        counts.append(counted(tiles, "tile"))
    return " of ".join(counts)


def setting(
    model: str,
    dims: Mapping[str, object],
    target: str,
    tiles: int | None,
    chips: int,
    options: Mapping[str, Any],
) -> str:
    sizes = f" ({dims_text(dims)})" if dims else ""
    parts = [f"{model}{sizes} on {target}"]
    if hardware := hardware_text(tiles, chips):
        parts.append(hardware)
    if options:
        parts.append(dims_text(options))
    return ", ".join(parts)
