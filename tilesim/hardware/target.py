"""The description of a chip, built in or read from a TOML file."""

from __future__ import annotations

import dataclasses
import math
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilesim.base import limits
from tilesim.base.errors import Error, unknown
from tilesim.base.files import read_text

MAY_BE_ZERO = (
    "sync_cycles",
    "exchange_setup_cycles",
    "launch_cycles",
    "reserved_bytes",
    "link_sync_cycles",
    "ring_sync_cycles",
    "streaming_setup_cycles",
    "streaming_bytes",
)
MOST = {"tiles": limits.MAX_TILES, "workers": limits.MAX_TILES, "chips": limits.MAX_CHIPS}


@dataclass(frozen=True)
class Target:
    """A chip, or a chain of equal ones. The defaults are the Mk2's; see docs/targets.md."""

    name: str = "mk2"
    tiles: int = 1472
    bytes_per_tile: int = 638_976
    clock_ghz: float = 1.33
    workers: int = 6
    half_macs: int = 32
    float_macs: int = 16
    exchange_bytes_per_cycle: float = 4.0
    shared_exchange_bytes_per_cycle: float = 8.0
    copy_bytes_per_cycle: float = 8.0
    host_gb_per_second: float = 8.0
    sync_cycles: int = 90
    exchange_setup_cycles: int = 100
    launch_cycles: int = 82
    reserved_bytes: int = 4400
    half_partial_macs: int = 64
    chips: int = 1
    link_gb_per_second: float = 26.5
    link_sync_cycles: int = 600
    ring_sync_cycles: int = 2400
    streaming_bytes: int = 2**35
    streaming_gb_per_second: float = 7.1
    shared_streaming_gb_per_second: float = 20.0
    streaming_setup_cycles: int = 21_000

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, what = getattr(self, field.name), f"target key {field.name!r}"
            if field.type == "str":
                if not isinstance(value, str) or not value:
                    raise Error(f"{what} must be some text, found {value!r}")
            elif field.type == "int":
                if isinstance(value, float) and value.is_integer():
                    value = int(value)
                most = MOST.get(field.name, 2**44)
                value = limits.integer(value, what, int(field.name not in MAY_BE_ZERO), most)
            elif isinstance(value, bool) or not 1e-3 <= (value := limits.real(value, what)) <= 1e6:
                raise Error(f"{what} must be between 0.001 and 1,000,000, found {value!r}")
            object.__setattr__(self, field.name, value)

    def __hash__(self) -> int:
        return hash((self.name, self.tiles))  # quick, as a target is part of many keys

    @property
    def all_tiles(self) -> int:
        return self.chips * self.tiles

    def cycles_for(self, size: float, gb_per_second: float) -> int:
        """That so many bytes take on a line off the chip."""
        return math.ceil(size * self.clock_ghz / gb_per_second)

    def tiles_of(self, chip: int) -> slice:
        """A chip's part of an array over the tiles of all chips."""
        return slice(chip * self.tiles, (chip + 1) * self.tiles)

    @classmethod
    def named(cls, name: str, /, **overrides: Any) -> Target:
        """A built-in chip, with any of its fields overridden."""
        if not isinstance(name, str) or name not in BUILT_IN:
            raise unknown("target", name, BUILT_IN)
        keys = [field.name for field in dataclasses.fields(cls)]
        for key in overrides:
            if key not in keys:
                raise unknown("target key", key, keys)
        return cls(**{"name": name, **BUILT_IN[name], **overrides})


BUILT_IN: dict[str, dict[str, Any]] = {
    "mk1": {
        "tiles": 1216,
        "bytes_per_tile": 262_144,
        "clock_ghz": 1.6,
        "float_macs": 8,
        "half_partial_macs": 32,
    },
    "mk2": {},
    "bow": {"clock_ghz": 1.85},
    "c600": {"clock_ghz": 1.5},
}
TARGET_FORMAT = 1


def resolve_target(
    target: Target | str | os.PathLike[str], tiles: int | None = None, chips: int | None = None
) -> Target:
    """A target given as itself, by name, or as the path of a TOML file."""
    if isinstance(target, str) and (
        target in BUILT_IN or not (Path(target).suffix or os.path.exists(target))
    ):
        target = Target.named(target)
    elif isinstance(target, str | os.PathLike):
        target = _read(Path(target))
    elif not isinstance(target, Target):
        raise Error(f"a target is a Target, a name or a TOML file's path, found {target!r}")
    if tiles is not None:
        target = dataclasses.replace(target, tiles=tiles)
    return target if chips is None else dataclasses.replace(target, chips=chips)


def _read(path: Path) -> Target:
    text = read_text(path, "target file")
    try:
        keys = tomllib.loads(text)
        if not keys:
            raise Error('it sets no keys; start with, say, base = "mk2" and tiles = 64')
        if (version := keys.pop("format", TARGET_FORMAT)) != TARGET_FORMAT:
            raise Error(f"it has format {version!r}, and this tilesim reads {TARGET_FORMAT}")
        known = ["base", *(field.name for field in dataclasses.fields(Target))]
        for key in keys:
            if key not in known:
                raise unknown("target key", key, known)
        return Target.named(keys.pop("base", "mk2"), **{"name": path.stem, **keys})
    except tomllib.TOMLDecodeError as cause:
        raise Error(f"target file {path} is not valid TOML: {cause}") from None
    except Error as cause:
        raise Error(f"target file {path}: {cause}") from None
