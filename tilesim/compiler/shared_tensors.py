"""What programs that are compiled together have in common: which tensors, on which chips, and how
they lie."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial

import numpy as np

from tilesim.base.constants import Deferred, Values, resolved
from tilesim.base.errors import Error
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.passes.locate_ops import Locations, placed_ops
from tilesim.passes.restore_parameters import restore_parameters
from tilesim.passes.rewriter import Rewritten, copy_of
from tilesim.passes.stream_weights import caches_of
from tilesim.strategies.placement import Placement
from tilesim.strategies.rules import by_rule
from tilesim.strategies.run_order import cycles_of

COPY_ON_A_CHIP = re.compile(r" on chip \d+(:\d+)?$")
MADE_UP = re.compile(r"(^|/)constant(:\d+)*$")


class Shared:
    """`checks` compare the values that are not at hand until a plan runs."""

    def __init__(self, graphs: Mapping[str, Graph]) -> None:
        # Training goes by the parameters, which a loaded model may have stored in other forms.
        trains = any(graph.training is not None for graph in graphs.values())
        self._restored = {
            graph: restore_parameters(graph)
            for graph in graphs.values()
            if trains and graph.training is None
        }
        graphs = {name: self._with_parameters(graph).graph for name, graph in graphs.items()}
        self.names: set[str] = set()
        self.checks: list[Callable[[], None]] = []
        self._states = {x.name for graph in graphs.values() for x in graph.states}
        self._stacked = {name for graph in graphs.values() for name in graph.per_micro_batch}
        self._caches = {name for graph in graphs.values() for name in caches_of(graph)}
        first: dict[str, tuple[str, Tensor]] = {}
        for program, graph in graphs.items():
            for tensor in filter(_is_named_by_its_user, (*graph.constants, *graph.states)):
                owner, other = first.setdefault(tensor.name, (program, tensor))
                if other is not tensor:
                    self._compare(other, tensor, f"programs {owner!r} and {program!r}")
                    self.names.add(tensor.name)

    def _with_parameters(self, graph: Graph) -> Rewritten:
        return self._restored.get(graph) or Rewritten.unchanged(graph)

    def _compare(self, a: Tensor, b: Tensor, programs: str) -> None:
        what = f"{programs} share {a.name!r}"
        if a.spec != b.spec:
            raise Error(
                f"{what}, but it is {a.dtype} of shape {a.shape} in one, and {b.dtype} of shape"
                f" {b.shape} in the other; give them different names"
            )
        values = a.graph.first_values(a), b.graph.first_values(b)
        if values[0] is not values[1]:
            check = partial(_require_equal, *values, what)
            if any(isinstance(each, Deferred) for each in values):
                self.checks.append(check)
            else:
                check()

    def alike(self, graph: Graph) -> Rewritten:
        """A copy in which a tensor is a state if it is one in any program."""
        result = self._with_parameters(graph).then(copy_of)
        new = result.graph
        for tensor in [x for x in new.constants if x.name in self.names & self._states]:
            new.states[tensor] = new.constants.held.pop(tensor)
        new.per_micro_batch |= self._stacked & self.names
        new.spread.caches |= self._caches & self.names
        return result

    def add_masters(self, graphs: Mapping[str, Graph]) -> None:
        """A shared weight has one master, or each program would undo what the others have done."""
        masters = {x: y for graph in graphs.values() for x, y in graph.masters.items()}
        for program, graph in graphs.items():
            for name in (x.name for x in graph.updates if x.name in masters):
                if name not in graph.masters:
                    raise Error(
                        f"program {program!r} changes {name!r} in half, and another trains its"
                        " master weight, which would undo that;"
                        " give master_weights=False to each ts.training"
                    )
        shared = {master for name, master in masters.items() if name in self.names}
        self.names |= shared
        self._states |= shared

    def keys(self, schedules: Sequence[Schedule]) -> dict[Tensor, Hashable]:
        """Tensors of the passes' graphs that have equal keys are one variable."""
        keys: dict[Tensor, Hashable] = {}
        kinds: dict[str, set[Hashable]] = defaultdict(set)
        for schedule in schedules:
            graph = schedule.graph
            for name in self.names & graph.spread.remote.keys():
                kinds[name].add(graph.spread.remote[name].dtype)
            for tensor in filter(schedule.is_resident, schedule.free):
                name = COPY_ON_A_CHIP.sub("", tensor.name)
                if name in self.names and tensor in schedule.read:
                    keys[tensor] = name, tensor.place, tensor.spec
                    kinds[name].add(keys[tensor])
        for name in sorted(self.names & self._states):
            if len(kinds[name]) > 1:
                raise Error(
                    f"the programs share state {name!r}, but would keep it on different chips, in"
                    " different memories or in different precisions; place its ops alike in each"
                )
        return keys


def _is_named_by_its_user(tensor: Tensor) -> bool:
    if tensor in tensor.graph.states:
        return True
    is_literal = tensor.name in tensor.graph.literals and (tensor.ndim or ":" in tensor.name)
    return not is_literal and not MADE_UP.search(tensor.name)


def _require_equal(a: Values, b: Values, what: str) -> None:
    x, y = resolved(a), resolved(b)
    # Along an axis that both only repeat, one element stands for all.
    key = tuple(slice(None if any(each) else 1) for each in zip(x.strides, y.strides))
    if not np.array_equal(x[key], y[key], equal_nan=x.dtype.kind == "f"):
        raise Error(f"{what}, but its values differ between them; give them different names")


def chips_like(
    lead: Graph, chips: Mapping[Node, int], graph: Graph, names: Collection[str]
) -> dict[Node, int]:
    """Each use of a shared tensor goes to the chip of the same use in the leading graph."""
    located, found = Locations(lead, chips), dict[Node, int]()
    theirs = _uses(lead, names)
    for name, nodes in _uses(graph, names).items():
        for number, node in enumerate(nodes if name in theirs else ()):
            chip = located[theirs[name][min(number, len(theirs[name]) - 1)]].chip
            found[node] = max(found.get(node, 0), chip)
    return found


def _uses(graph: Graph, names: Collection[str]) -> dict[str, list[Node]]:
    placed, uses = set(placed_ops(graph)), defaultdict(list)
    behind = {x: {x.name} for x in graph.tensors if x.producer is None and x.name in names}
    for node in graph.nodes:
        taken = {name for x in node.inputs for name in behind.get(x, ())}
        if node in placed:
            for name in taken:
                uses[name].append(node)
        elif taken:
            behind.update(dict.fromkeys(node.outputs, taken))
    return uses


def settle_layouts(
    programs: Sequence[tuple[Schedule, Planner, int]], keys: Mapping[Tensor, Hashable], rule: str
) -> dict[Hashable, int]:
    """Pin each shared tensor as the program wants it whose wish costs all programs the least.

    Each program comes with how often it runs. This gives the number of each tensor's winner.
    """
    own = [by_rule.place(schedule, planner, rule) for schedule, planner, _ in programs]
    wishes = [{keys[x]: y for x, y in each.layouts.items() if x in keys} for each in own]
    costs: list[Counter[Hashable]] = [Counter() for _ in programs]
    for number, wished in enumerate(wishes):
        for placement, (schedule, planner, runs) in zip(own, programs):
            given = {x: (wished[keys[x]], "") for x in schedule.free if keys.get(x) in wished}
            if any(placement.layouts[x] != layout for x, (layout, _) in given.items()):
                placement = by_rule.place(schedule, planner, rule, given)
            for key, cycles in _cycles_of_takers(placement, keys).items():
                costs[number][key] += runs * cycles
    pinned = {
        (n, keys[x]) for n, each in enumerate(own) for x in each.schedule.graph.pinned if x in keys
    }
    winners = {}
    for tensor, key in keys.items():
        rivals = [number for number, wished in enumerate(wishes) if key in wished]
        winners[key] = min(rivals, key=lambda x: ((x, key) not in pinned, costs[x][key]))
        if len(rivals) > 1:
            tensor.graph.pinned[tensor] = wishes[winners[key]][key]
    return winners


def _cycles_of_takers(placement: Placement, keys: Mapping[Tensor, Hashable]) -> Counter[Hashable]:
    cycles = Counter[Hashable]()
    for node, lowered in placement.lowered.items():
        for key in {keys[x] for x, _ in lowered.homes if isinstance(x, Tensor) and x in keys}:
            cycles[key] += cycles_of(placement, node)
    return cycles
