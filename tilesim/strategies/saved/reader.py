"""From a file of choices to a placement, with no search. Nothing in the file is trusted."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tilesim.base import limits
from tilesim.base.catalog import RULES
from tilesim.base.errors import Error, unknown
from tilesim.base.files import read_text
from tilesim.base.limits import Shape
from tilesim.base.options import checked_proportion
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.layouts.plain_form import decode_layout
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.passes.locate_ops import placed_ops
from tilesim.strategies.placement import Placement, Stated
from tilesim.strategies.rewrites import replayed
from tilesim.strategies.saved import FORMAT
from tilesim.strategies.saved.format_1 import comparable, migrated, split_of_then
from tilesim.strategies.saved.subject import Record, differences

Named = TypeVar("Named")


def is_choices_file(strategy: str) -> bool:
    return strategy.lower().endswith(".json")


class Choices:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        try:
            self._file = json.loads(read_text(Path(path), "choices"))
        except (ValueError, RecursionError) as cause:
            raise Error(f"choices {self.name} is not JSON: {cause}") from None
        if not isinstance(self._file, dict) or self._file.get("kind") != "tilesim choices":
            raise Error(f"{self.name} holds no choices; write them with plan.save")
        if (found := self._file.get("format")) not in range(1, FORMAT + 1):
            cure = "upgrade tilesim" if isinstance(found, int) else "it must be a whole number"
            raise Error(f"choices {self.name} has format {found!r}, not {FORMAT}; {cure}")

    @property
    def rule(self) -> str:
        """The one that the split was found under."""
        found = self._file.get("strategy")
        return found if found in RULES else "unwind"

    def split(self, graph: Graph) -> dict[Node, int] | None:
        """Each op's chip, from the op with which each chip starts. Format 1 does not have them."""
        if self._file["format"] == 1:
            return None
        with self._blamed():
            starts, chips, chip = dict(self._file["split"]), {}, 0
            for node in placed_ops(graph):
                chip = limits.integer(starts.get(node.outputs[0].name, chip), "a chip", chip)
                chips[node] = limits.integer(chip, "a chip", 0, self._file["target"]["chips"] - 1)
            return chips

    def require(self, subject: Record) -> None:
        with self._blamed():
            if difference := next(differences(*comparable(self._file, subject)), None):
                raise Error(
                    f"it was made for another graph, target or options: {difference}."
                    " Compile with a strategy, and save its choices again"
                )

    def place(self, schedule: Schedule, planner: Planner) -> Placement:
        with self._blamed():
            file = (
                self._file
                if self._file["format"] == FORMAT
                else migrated(self._file, schedule, planner)
            )
            return _Reader(file, self.name, schedule, planner).placed()

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Error as cause:
            raise Error(f"choices {self.name}: {cause}") from None
        except (AttributeError, KeyError, TypeError, ValueError) as cause:
            raise Error(f"choices {self.name} is damaged: {cause!r}") from None


class _Reader:
    def __init__(self, file: Record, name: str, schedule: Schedule, planner: Planner) -> None:
        self._file, self._tiles = file, planner.target.tiles
        self._reason = Stated(f"Its layout is from {name}, as {file['strategy']!r} chose it.")
        self._decoded: dict[tuple[str, Shape], Layout] = {}
        rewrites = replayed(schedule.graph, file["rewrites"]) if file.get("rewrites") else None
        if rewrites is not None:
            schedule = Schedule(rewrites.result.graph, planner)
        self._nodes = {node.outputs[0].name: node for node in schedule.nodes}
        if file["order"] is not None:
            schedule = _ordered(schedule, file["order"])
        proportion = checked_proportion(file["memory_proportion"])
        if not file.get("constant_indices"):
            planner = planner.without_constants()
        self._placement = Placement(schedule, planner.with_proportion(proportion))
        self._placement.rewrites = rewrites
        self._placement.drops_homes = bool(file.get("drops_homes"))

    def placed(self) -> Placement:
        placement, file = self._placement, self._file
        schedule = placement.schedule
        placement.late_inputs = bool(file["late_inputs"])
        tensors = {tensor.name: tensor for tensor in schedule.tensors}
        for name, layout in file["remaps"].items():
            tensor = _named(tensors, name)
            if any(node.has_side_effects for node, _ in schedule.consumers[tensor]):
                raise Error(f"{name!r} is taken by a loop, and cannot be remapped")
            placement.remaps[tensor] = self._layout(layout, tensor)
        for tensor in schedule.free:
            self._choose_layout(tensor)
            if tensor.producer is None:
                placement.place(tensor)
        decisions = {_named(self._nodes, name): each for name, each in file["ops"].items()}
        for node in schedule.nodes:
            try:
                self._decide(node, decisions.get(node, {}))
            except Error as cause:
                raise Error(f"{node.label}: {cause}") from None
            placement.lower(node)
        return placement

    def _choose_layout(self, tensor: Tensor) -> None:
        placement = self._placement
        pinned = placement.schedule.graph.pinned.get(tensor)
        layout = self._layout(_named(self._file["tensors"], tensor.name), tensor)
        if pinned is not None and pinned.on(self._tiles) != layout:
            raise Error(f"{tensor.name!r} is now pinned to another layout than the one chosen")
        placement.layouts[tensor], placement.reasons[tensor] = layout, self._reason

    def _decide(self, node: Node, decisions: Record) -> None:
        placement = self._placement
        placement.preloaded[node] = frozenset(decisions.get("keeps", ()))
        if "option" in decisions:
            layouts = [placement.placed[tensor].layout for tensor in node.inputs]
            option = node.op.saved_option(decisions["option"], placement.site(node), layouts)
            placement.options[node] = option
        elif self._file["format"] == 1 and (option := split_of_then(placement, node)):
            placement.options[node] = option
        if "lands" in decisions:
            placement.landings[node] = self._layout(decisions["lands"], node.outputs[0])
        if decisions.get("inlined") and node.function is not None:
            placement.inlined.add(node.function)

    def _layout(self, name: str, tensor: Tensor) -> Layout:
        if (name, tensor.shape) not in self._decoded:
            what = f"the layout of {tensor.name!r}"
            layout = decode_layout(self._file["layouts"][name], tensor.shape, what)
            self._decoded[name, tensor.shape] = layout.on(self._tiles)
        return self._decoded[name, tensor.shape]


def _named(table: Mapping[str, Named], name: str) -> Named:
    if name not in table:
        raise unknown("tensor", name, table)
    return table[name]


def _ordered(schedule: Schedule, places: Mapping[str, Any]) -> Schedule:
    """Loops and the parts of one op stay together, wherever the file puts their first nodes."""
    units = sorted(schedule.units(), key=lambda unit: _named(places, unit[0].outputs[0].name))
    nodes, done = [node for unit in units for node in unit], set[Node | None]([None])
    for position, node in enumerate(nodes):
        if any(tensor.producer not in done for tensor in node.inputs):
            raise Error(f"its order runs {node.label} before an op that it needs")
        if node.has_side_effects and node is not schedule.nodes[position]:
            raise Error(f"its order moves {node.label}, which is in a loop")
        done.add(node)
    return schedule.reordered(nodes)
