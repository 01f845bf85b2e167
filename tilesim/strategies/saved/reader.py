"""From a file of choices to a placement, with no search. Nothing in the file is trusted."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tilesim.base.errors import Error, unknown
from tilesim.base.files import read_text
from tilesim.base.limits import Shape
from tilesim.base.options import checked_proportion
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.layouts.plain_form import decode_layout
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.strategies.placement import Placement, Stated
from tilesim.strategies.saved import FORMAT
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
        if (found := self._file.get("format")) != FORMAT:
            cure = "upgrade tilesim" if isinstance(found, int) else "it must be a whole number"
            raise Error(f"choices {self.name} has format {found!r}, not {FORMAT}; {cure}")

    def place(self, schedule: Schedule, planner: Planner, subject: Record) -> Placement:
        try:
            if difference := next(differences(self._file, subject), None):
                raise Error(
                    f"it was made for another graph, target or options: {difference}."
                    " Compile with a strategy, and save its choices again"
                )
            return _Reader(self._file, self.name, schedule, planner).placed()
        except Error as cause:
            raise Error(f"choices {self.name}: {cause}") from None
        except (AttributeError, KeyError, TypeError, ValueError) as cause:
            raise Error(f"choices {self.name} is damaged: {cause!r}") from None


class _Reader:
    def __init__(self, file: Record, name: str, schedule: Schedule, planner: Planner) -> None:
        self._file, self._tiles = file, planner.target.tiles
        self._reason = Stated(f"Its layout is from {name}, as {file['strategy']!r} chose it.")
        self._decoded: dict[tuple[str, Shape], Layout] = {}
        self._nodes = {node.outputs[0].name: node for node in schedule.nodes}
        if file["order"] is not None:
            schedule = _ordered(schedule, file["order"])
        proportion = checked_proportion(file["memory_proportion"])
        if not file.get("constant_indices"):
            planner = planner.without_constants()
        self._placement = Placement(schedule, planner.with_proportion(proportion))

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
