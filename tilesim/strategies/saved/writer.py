"""A placement's decisions as text."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Hashable, Mapping

from tilesim.base.plain import plain
from tilesim.display.text import indented_json
from tilesim.layouts import Layout
from tilesim.layouts.plain_form import encode_layout
from tilesim.strategies.placement import Placement
from tilesim.strategies.saved import FORMAT
from tilesim.strategies.saved.subject import Record

NAME_DIGITS = 12


def choices_text(
    placement: Placement, strategy: str, subject: Record, split: Mapping[str, int]
) -> str:
    """A line for each tensor, op and layout. A layout is named by its content, and stored once."""
    schedule, layouts = placement.schedule, _Layouts()
    ops: dict[str, Record] = {}
    for node in schedule.nodes:
        landing = placement.landings.get(node)
        decisions = {
            "option": plain(placement.options.get(node)),
            "keeps": sorted(placement.preloaded.get(node, ())) or None,
            "lands": None if landing is None else layouts.name(landing),
            "inlined": node.function in placement.inlined or None,
        }
        if made := {key: value for key, value in decisions.items() if value is not None}:
            ops[node.outputs[0].name] = made
    is_reordered = schedule.nodes != sorted(schedule.nodes, key=lambda node: node.order)
    order = {node.outputs[0].name: place for place, node in enumerate(schedule.nodes)}
    steps = itertools.pairwise([("", 0), *split.items()])
    document = {
        "format": FORMAT,
        "kind": "tilesim choices",
        "strategy": strategy,
        "memory_proportion": placement.planner.memory_proportion,
        "constant_indices": placement.planner.uses_constants,
        "late_inputs": placement.late_inputs,
        "split": {name: chip for (_, before), (name, chip) in steps if chip != before},
        "drops_homes": placement.drops_homes,
        "rewrites": {} if placement.rewrites is None else placement.rewrites.record(),
        "tensors": {each.name: layouts.name(placement.layouts[each]) for each in schedule.free},
        "remaps": {
            each.name: layouts.name(placement.remaps[each])
            for each in schedule.tensors
            if each in placement.remaps
        },
        "ops": ops,
        "order": order if is_reordered else None,
        **subject,
        "layouts": dict(sorted(layouts.entries.items())),
    }
    return indented_json(document, levels=2) + "\n"


class _Layouts:
    def __init__(self) -> None:
        self.entries: dict[str, Record] = {}
        self._names: dict[Hashable, str] = {}

    def name(self, layout: Layout) -> str:
        if layout.key not in self._names:
            name = hashlib.sha256(layout.rows.astype("<i8").tobytes()).hexdigest()[:NAME_DIGITS]
            self._names[layout.key], self.entries[name] = name, encode_layout(layout)
        return self._names[layout.key]
