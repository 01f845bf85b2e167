"""The options of a compilation, other than the target and the strategy. This needs no Numba."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.base.errors import Error
from tilesim.base.limits import MAX_CHIPS

COUNTS = {"micro_batches": 2**20, "replicas": MAX_CHIPS, "tensor_parallel": MAX_CHIPS}  # at most
FEWEST_IO_TILES = 32
CHOICES = {
    "precision": ("model", "half"),
    "partials": ("float", "half"),
    "rearrange": ("host", "device"),
    "weight_memory": ("tiles", "streaming"),
    "train": ("sgd", "momentum", "adam", "adamw"),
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
    # The next four are the command line's way to `training`.
    train: str | None = None
    loss: str = "cross-entropy"
    recompute: bool = False
    master_weights: bool = True
    keep_float: Sequence[str] = ()
    io_tiles: int = 0
    replicas: int | None = None
    tensor_parallel: int = 1
    weight_memory: str = "tiles"

    def __post_init__(self) -> None:
        for name in CHOICES:
            if name != "train" or self.train is not None:
                checked_choice(name, getattr(self, name))
        for name, most in COUNTS.items():
            if (value := getattr(self, name)) is not getattr(Options, name):
                object.__setattr__(self, name, _checked_count(name, value, most))
        for name in ("recompute", "master_weights"):
            if not isinstance(getattr(self, name), bool):
                raise Error(f"{name} must be true or false, found {getattr(self, name)!r}")
        if self.train is None and (self.recompute or self.loss != Options.loss):
            raise Error("--loss and --recompute are for training; give --train OPTIMIZER too")
        if self.train is None and not self.master_weights:
            raise Error("--no-master-weights is for training; give --train OPTIMIZER too")
        object.__setattr__(self, "io_tiles", _checked_io_tiles(self.io_tiles))
        object.__setattr__(self, "keep_float", _checked_names(self.keep_float))
        object.__setattr__(self, "memory_proportion", checked_proportion(self.memory_proportion))

    def changed_from(self, other: Options) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if x != getattr(other, name)}

    @property
    def members(self) -> int:
        """How many sets of chips run the program."""
        return (self.replicas or 1) * self.tensor_parallel

    @property
    def leading_axes(self) -> tuple[int, ...]:
        """That a run's inputs and outputs have before their own."""
        return tuple(count for count in (self.replicas, self.micro_batches) if count is not None)


def checked_choice(name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in CHOICES[name]:
        allowed = " or ".join(map(repr, CHOICES[name]))
        raise Error(f"{name} must be {allowed}, found {value!r}")
    return value


def checked_proportion(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < value <= 1:  # type: ignore[operator]
        raise Error(f"memory_proportion must be a number above 0 and at most 1, found {value!r}")
    return float(value)


def _checked_io_tiles(value: Any) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or value % 2 or (value and value < FEWEST_IO_TILES):
        allowed = f"0, or an even number from {FEWEST_IO_TILES} on"
        raise Error(f"io_tiles must be {allowed}, found {value!r}")
    return int(value)


def _checked_names(names: Any) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple | set) or not all(isinstance(x, str) for x in names):
        raise Error(f"keep_float must be a list of names of ops or layers, found {names!r}")
    return tuple(sorted(set(names)))


def _checked_count(name: str, value: Any, most: int) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or not 1 <= value <= most:
        raise Error(f"{name} must be a whole number from 1 to {most:,}, found {value!r}")
    return int(value)
