"""Strategies that users write."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from tilesim.base.errors import Error
from tilesim.graph.tensor import Tensor
from tilesim.hardware.target import Target
from tilesim.layouts import Layout
from tilesim.layouts.mappers import checked_layout
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.strategies.placement import Placement
from tilesim.strategies.rules import by_rule


class Strategy(Protocol):
    """A function, or a callable object, that is asked about each free tensor in turn."""

    def __call__(self, tensor: Tensor, target: Target, /) -> Layout | None:
        """The tensor's layout, or None to leave it to `unwind`."""


def name_of(strategy: Any) -> str:
    return str(getattr(strategy, "name", getattr(strategy, "__name__", type(strategy).__name__)))


def place(
    schedule: Schedule, planner: Planner, strategy: Strategy, as_written: Callable[[Tensor], Tensor]
) -> Placement:
    """The strategy is shown the tensors of the user's own graph."""
    name, given = name_of(strategy), {}
    for tensor in schedule.free:
        if tensor in schedule.graph.pinned:
            continue
        what = f"strategy {name!r}, for tensor {tensor.name!r}"
        try:
            layout = strategy(as_written(tensor), planner.target)
        except Exception as cause:
            raise Error(f"{what}: {type(cause).__name__}: {cause}") from cause
        if layout is not None:
            layout = checked_layout(layout, tensor.shape, what, planner.target.tiles)
            given[tensor] = layout, f"Its layout is chosen by the strategy {name!r}."
    return by_rule.place(schedule, planner, "unwind", given)
