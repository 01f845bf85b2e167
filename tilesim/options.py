"""The options of a compilation, other than the target and the strategy. This needs no Numba."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

from tilesim.errors import Error

CHOICES = {
    "precision": ("model", "half"),
    "partials": ("float", "half"),
    "rearrange": ("host", "device"),
}


@dataclass(frozen=True)
class Options:
    """docs/options.md says what each does."""

    precision: str = "model"
    partials: str = "float"
    memory_proportion: float = 0.6
    rearrange: str = "host"

    def __post_init__(self) -> None:
        for name in CHOICES:
            checked_choice(name, getattr(self, name))
        object.__setattr__(self, "memory_proportion", checked_proportion(self.memory_proportion))


def checked_choice(name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in CHOICES[name]:
        allowed = " or ".join(map(repr, CHOICES[name]))
        raise Error(f"{name} must be {allowed}, found {value!r}")
    return value


def checked_proportion(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < value <= 1:  # type: ignore[operator]
        raise Error(f"memory_proportion must be a number above 0 and at most 1, found {value!r}")
    return float(value)
