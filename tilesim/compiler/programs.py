"""The graphs of one compilation, from their passes to their plans. Mostly there is only one."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tilesim.compiler.assembly import assemble, assemble_together
from tilesim.compiler.machine import Machine
from tilesim.compiler.names import Names
from tilesim.compiler.plan import Plan
from tilesim.compiler.shared_tensors import Shared, chips_like, settle_layouts
from tilesim.graph.graph import Graph, Together
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.passes.fold_parameters import fold_parameters
from tilesim.passes.locate_ops import is_placed
from tilesim.passes.prepare import for_precision, prepare
from tilesim.passes.rewriter import Rewritten
from tilesim.program.profile import Profile
from tilesim.program.program import Remote
from tilesim.strategies import custom
from tilesim.strategies.custom import Strategy
from tilesim.strategies.placement import Placement, Stated
from tilesim.strategies.rules import by_rule
from tilesim.strategies.saved.reader import Choices
from tilesim.strategies.search import search
from tilesim.strategies.search.search import Search

Chosen = Strategy | Search | Choices | str


class Source(NamedTuple):
    """A graph, and what the passes before the split make of it."""

    name: str
    runs: int
    written: Graph
    folded: Graph
    start: Rewritten


class _Prepared(NamedTuple):
    source: Source
    planner: Planner
    schedule: Schedule
    names: Names
    chips: Mapping[Node, int]


def rule_behind(chosen: Chosen) -> str:
    rule = chosen.rule if isinstance(chosen, Choices) else chosen
    return rule if isinstance(rule, str) else "unwind"


class Programs:
    """The `lead` decides the chips and the shares of what they have in common."""

    def __init__(self, together: Together, planner: Planner) -> None:
        self._planner, self.shared = planner, Shared(together.graphs)
        self.all = []
        for name, graph in together.graphs.items():
            own = self.shared.alike(graph) if self.shared.names else Rewritten.unchanged(graph)
            folded = own.then(fold_parameters)
            start = folded.then(partial(for_precision, options=planner.options))
            self.all.append(Source(name, together.runs.get(name, 1), graph, folded.graph, start))
        self.shared.add_masters({each.name: each.start.graph for each in self.all})
        self.all.sort(key=lambda each: (not is_placed(each.written), -each.runs))
        self.lead = self.all[0]

    def planned(self, chosen: Chosen, chips: Mapping[Node, int] = {}) -> Plan:
        """The lead's plan, under this split of its ops."""
        prepared = self._prepared(chips)
        keys = self.shared.keys([each.schedule for each in prepared])
        winners: Mapping[Hashable, int] = {}
        if keys:
            rivals = [(each.schedule, each.planner, each.source.runs) for each in prepared]
            winners = settle_layouts(rivals, keys, rule_behind(chosen))
        placements = [_placed(each, chosen) for each in prepared]
        for number, placement in enumerate(placements):
            if (rewrites := placement.rewrites) is not None:
                later = rewrites.result.tensors
                keys = {later.get(tensor, tensor): key for tensor, key in keys.items()}
                names = prepared[number].names.after(rewrites, placement.schedule)
                prepared[number] = prepared[number]._replace(names=names)
        self._give_reasons(placements, keys, winners)
        assemblies = assemble_together(placements, keys)
        machine = Machine([each.program for each in assemblies], self.shared.checks)
        plans = {}
        for each, placement, assembly in zip(prepared, placements, assemblies):
            split = {node.outputs[0].name: chip for node, chip in each.chips.items()}
            plan = Plan(_name_of(chosen), each.names, placement, assembly, split, machine)
            plans[each.source.name] = plan
            if len(prepared) > 1:
                plan.together = plans
            if each.source is not self.lead:
                plan.split_reasons = lambda: [f"The split follows that of {self.lead.name!r}."]
        return plans[self.lead.name]

    def _prepared(self, lead_chips: Mapping[Node, int]) -> list[_Prepared]:
        prepared, planner, names = [], self._planner, self.shared.names
        remote = dict[Hashable, Remote]()
        for source in self.all:
            graph, chips = source.start.graph, lead_chips
            if source is not self.lead:
                follows = planner.target.chips > 1 and not is_placed(graph)
                chips = (
                    chips_like(self.lead.start.graph, lead_chips, graph, names) if follows else {}
                )
            rewritten = source.start.then(partial(prepare, planner=planner, chips=chips))
            schedule, spread = Schedule(rewritten.graph, planner), rewritten.graph.spread
            found = Names(source.written, source.folded, rewritten, schedule)
            prepared.append(_Prepared(source, planner, schedule, found, chips))
            for name in names & spread.remote.keys():
                own = spread.remote[name]
                spread.remote[name] = remote.setdefault((name, own.dtype), own)
            used = {x.name for x in rewritten.graph.tensors} | spread.remote.keys()
            shares = {name: spread.share_of(name) for name in names & used}
            planner = copy.copy(planner)
            planner.given_shares = {**shares, **planner.given_shares}
        return prepared

    def _give_reasons(
        self,
        placements: Sequence[Placement],
        keys: Mapping[Tensor, Hashable],
        winners: Mapping[Hashable, int],
    ) -> None:
        for placement in placements:
            for tensor in filter(keys.__contains__, placement.layouts):
                winner = self.all[winners[keys[tensor]]].name
                placement.reasons[tensor] = Stated(
                    f"It is shared, and lies as program {winner!r} wants it."
                )


def _placed(prepared: _Prepared, chosen: Chosen) -> Placement:
    schedule, planner = prepared.schedule, prepared.planner
    if isinstance(chosen, str):
        return by_rule.place(schedule, planner, chosen)
    if isinstance(chosen, Search):
        return search.place(schedule, planner, chosen, _measure)
    if isinstance(chosen, Choices):
        return chosen.place(schedule, planner)
    return custom.place(schedule, planner, chosen, prepared.names.as_written)


def _name_of(chosen: Chosen) -> str:
    if isinstance(chosen, str):
        return chosen
    return chosen.name if isinstance(chosen, Search | Choices) else custom.name_of(chosen)


def _measure(placement: Placement) -> Profile:
    return Profile.of(assemble(placement).program)
