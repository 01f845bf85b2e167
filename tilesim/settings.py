"""What a result was planned for: its model, dims, target, tiles and options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilesim.options import Options
from tilesim.text import counted, dims_text

DEFAULT_OPTIONS: Mapping[str, Any] = vars(Options())


def options_of(result: Mapping[str, Any]) -> dict[str, Any]:
    """Options are flat fields of a result. One that is missing had its default."""
    return {name: result.get(name, default) for name, default in DEFAULT_OPTIONS.items()}


def chosen_options(result: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not at their defaults."""
    options = options_of(result)
    return {name: value for name, value in options.items() if value != DEFAULT_OPTIONS[name]}


def setting(
    model: str, dims: Mapping[str, int], target: str, tiles: int | None, options: Mapping[str, Any]
) -> str:
    sizes = f" ({dims_text(dims)})" if dims else ""
    parts = [f"{model}{sizes} on {target}"]
    if tiles:
        parts.append(counted(tiles, "tile"))
    if options:
        parts.append(dims_text(options))
    return ", ".join(parts)
