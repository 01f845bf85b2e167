"""`compile`: from a graph, through the passes and a strategy, to a plan."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from tilesim.base import catalog, usercode
from tilesim.base.errors import Error, unknown
from tilesim.base.options import Options
from tilesim.compiler.assembly import assemble
from tilesim.compiler.names import Names
from tilesim.compiler.plan import Plan
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.hardware.target import Target, resolve_target
from tilesim.lowering.planner import Planner, blaming_own_ops
from tilesim.lowering.schedule import Schedule
from tilesim.passes.locate_ops import is_placed, require_chips
from tilesim.passes.prepare import prepare
from tilesim.passes.training import training
from tilesim.program.profile import Profile
from tilesim.strategies import custom
from tilesim.strategies.custom import Strategy
from tilesim.strategies.placement import Placement
from tilesim.strategies.rules import by_rule
from tilesim.strategies.saved.reader import Choices, is_choices_file
from tilesim.strategies.saved.subject import subject_of
from tilesim.strategies.search import search
from tilesim.strategies.search.search import SEARCHES, Search
from tilesim.strategies.splitting.choose_split import choose_split


def compile(
    graph: Graph,
    target: Target | str | os.PathLike[str] = "mk2",
    strategy: Strategy | Search | Choices | str | os.PathLike[str] = "unwind",
    inplace: bool = True,
    *,
    precision: str = "model",
    partials: str = "float",
    memory_proportion: float = 0.6,
    rearrange: str = "host",
    micro_batches: int | None = None,
) -> Plan:
    """Choose layouts, write the program, and give it addresses. No data is needed."""
    options = Options(precision, partials, memory_proportion, rearrange, micro_batches)
    return compile_with(graph, target, strategy, options, inplace)


def compile_with(
    graph: Graph,
    target: Target | str | os.PathLike[str],
    strategy: Strategy | Search | Choices | str | os.PathLike[str],
    options: Options,
    inplace: bool = True,
) -> Plan:
    if not isinstance(graph, Graph):
        raise Error(f"compile: expected a Graph, found {type(graph).__name__}")
    chosen = resolve_strategy(strategy)
    if options.train is not None:
        graph = training(graph, options.loss, options.train, recompute=options.recompute)
    planner = Planner(resolve_target(target), bool(inplace), options)
    if not graph.outputs and not graph.updates:
        raise Error("the graph has no outputs; name one with g.output(name, tensor)")
    require_chips(graph, planner.target.chips)
    with blaming_own_ops(), _collector_paused():
        if planner.target.chips == 1 or is_placed(graph):
            plan = _planned(graph, planner, chosen)
        else:
            # The split is found under a rule. Any other strategy then works within it.
            rule = chosen if isinstance(chosen, str) else "unwind"
            split = choose_split(graph, planner, rule, partial(_planned, graph, planner, rule))
            plan = split.trial if rule is chosen else _planned(graph, planner, chosen, split.chips)
            plan.split_reasons = split.reasons
    planner.forget()
    return plan


def _planned(
    graph: Graph,
    planner: Planner,
    chosen: Strategy | Search | Choices | str,
    chips: Mapping[Node, int] = {},
) -> Plan:
    rewritten = prepare(graph, planner, chips)
    schedule = Schedule(rewritten.graph, planner)
    names = Names(graph, rewritten, schedule)
    if isinstance(chosen, str):
        name, placement = chosen, by_rule.place(schedule, planner, chosen)
    elif isinstance(chosen, Search):
        name, placement = chosen.name, search.place(schedule, planner, chosen, _measure)
    elif isinstance(chosen, Choices):
        name, placement = chosen.name, chosen.place(schedule, planner, subject_of(graph, planner))
    else:
        name = custom.name_of(chosen)
        placement = custom.place(schedule, planner, chosen, names.as_written)
    return Plan(name, names, placement, assemble(placement))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Planning makes many objects that all stay alive, so collecting would only scan them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _measure(placement: Placement) -> Profile:
    return Profile.of(assemble(placement).program)


def resolve_strategy(strategy: Any) -> Strategy | Search | Choices | str:
    """A rule's name, a search, saved choices, or a user's strategy, perhaps as `file.py:name`."""
    if isinstance(strategy, os.PathLike):
        strategy = os.fspath(strategy)
    if isinstance(strategy, str):
        if is_choices_file(strategy):
            return Choices(strategy)
        if strategy in catalog.RULES:
            return strategy
        if strategy in catalog.STRATEGIES:
            return SEARCHES[strategy]
        if (reference := usercode.split_reference(strategy)) is None:
            raise unknown("strategy", strategy, catalog.STRATEGIES)
        strategy = usercode.load(*reference)
        if isinstance(strategy, type):
            with usercode.running(reference[0]):
                strategy = strategy()
    if not (callable(strategy) or isinstance(strategy, Search | Choices)):
        raise Error(
            f"a strategy is one of {', '.join(catalog.STRATEGIES)}, or a callable that takes"
            f" (tensor, target); found {strategy!r}"
        )
    return strategy  # type: ignore[no-any-return]
