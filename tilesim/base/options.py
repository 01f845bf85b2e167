"""The options of a compilation, other than the target and the strategy. This needs no Numba."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

from tilesim.base.errors import Error

MOST_MICRO_BATCHES = 2**20
CHOICES = {
    "precision": ("model", "half"),
    "partials": ("float", "half"),
    "rearrange": ("host", "device"),
    "train": ("sgd", "momentum", "adam"),
    "loss": ("cross-entropy", "mse"),
}


@dataclass(frozen=True)
class Options:
    """docs/options.md says what each does."""

    precision: str = "model"
    partials: str = "float"
    memory_proportion: float = 0.6
    rearrange: str = "host"
    micro_batches: int | None = None
    # These three are the command line's way to `training`.
    train: str | None = None
    loss: str = "cross-entropy"
    recompute: bool = False

    def __post_init__(self) -> None:
        for name in CHOICES:
            if name != "train" or self.train is not None:
                checked_choice(name, getattr(self, name))
        if self.micro_batches is not None:
            object.__setattr__(self, "micro_batches", _checked_count(self.micro_batches))
        if not isinstance(self.recompute, bool):
            raise Error(f"recompute must be true or false, found {self.recompute!r}")
        if self.train is None and (self.recompute or self.loss != Options.loss):
            raise Error("--loss and --recompute are for training; give --train OPTIMIZER too")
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


def _checked_count(value: Any) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or not 1 <= value <= MOST_MICRO_BATCHES:
        allowed = f"a whole number from 1 to {MOST_MICRO_BATCHES:,}"
        raise Error(f"micro_batches must be {allowed}, found {value!r}")
    return int(value)
