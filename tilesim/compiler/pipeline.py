"""`compile`: from a graph, through the passes and a strategy, to a plan."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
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
from tilesim.passes.fold_parameters import fold_parameters
from tilesim.passes.locate_ops import is_placed, require_chips
from tilesim.passes.prepare import for_precision, prepare
from tilesim.passes.rewriter import Rewritten, copy_of
from tilesim.passes.training import training
from tilesim.program.profile import Profile
from tilesim.program.streaming import require_streaming_memory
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
    keep_float: Sequence[str] = (),
    io_tiles: int = 0,
    replicas: int | None = None,
    tensor_parallel: int = 1,
    weight_memory: str = "tiles",
) -> Plan:
    """Choose layouts, write the program, and give it addresses. No data is needed."""
    options = Options(
        precision,
        partials,
        memory_proportion,
        rearrange,
        micro_batches,
        keep_float=keep_float,
        io_tiles=io_tiles,
        replicas=replicas,
        tensor_parallel=tensor_parallel,
        weight_memory=weight_memory,
    )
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
        graph = training(
            graph,
            options.loss,
            options.train,
            recompute=options.recompute,
            master_weights=options.master_weights,
        )
    planner = Planner(resolve_target(target), bool(inplace), options)
    if not graph.outputs and not graph.updates:
        raise Error("the graph has no outputs; name one with g.output(name, tensor)")
    require_chips(graph, planner.target.chips)
    with blaming_own_ops(), _collector_paused():
        folded = fold_parameters(graph)
        if isinstance(chosen, Choices):
            chosen.require(subject_of(folded.graph, planner))
        start = folded.then(lambda each: for_precision(each, options))
        planned = partial(_planned, graph, folded.graph, start, planner)
        if planner.target.chips == 1 or is_placed(graph):
            plan = planned(chosen)
        elif isinstance(chosen, Choices) and (chips := chosen.split(start.graph)) is not None:
            plan = planned(chosen, chips)
            plan.split_reasons = lambda: [f"The split is from {chosen.name}."]
        else:
            # The split is found under a rule. Any other strategy then works within it.
            rule = chosen.rule if isinstance(chosen, Choices) else chosen
            rule = rule if isinstance(rule, str) else "unwind"
            split = choose_split(start.graph, planner, rule, partial(planned, rule))
            plan = split.trial if rule is chosen else planned(chosen, split.chips)
            plan.split_reasons = split.reasons
        require_streaming_memory(plan._assembly.program)
        if options.precision == "half":
            plan._check_halves_by(partial(_in_float32, copy_of(graph).graph, planner))
    planner.forget()
    return plan


def _in_float32(graph: Graph, planner: Planner) -> Plan:
    """The plan that settles a doubt about a run in half."""
    options, chips = planner.options, planner.target.chips if is_placed(graph) else 1
    target = replace(planner.target, chips=chips * (options.replicas or 1))
    return compile(graph, target, micro_batches=options.micro_batches, replicas=options.replicas)


def _planned(
    graph: Graph,
    subject: Graph,
    start: Rewritten,
    planner: Planner,
    chosen: Strategy | Search | Choices | str,
    chips: Mapping[Node, int] = {},
) -> Plan:
    rewritten = start.then(lambda each: prepare(each, planner, chips))
    schedule = Schedule(rewritten.graph, planner)
    names = Names(graph, subject, rewritten, schedule)
    if isinstance(chosen, str):
        name, placement = chosen, by_rule.place(schedule, planner, chosen)
    elif isinstance(chosen, Search):
        name, placement = chosen.name, search.place(schedule, planner, chosen, _measure)
    elif isinstance(chosen, Choices):
        name, placement = chosen.name, chosen.place(schedule, planner)
    else:
        name = custom.name_of(chosen)
        placement = custom.place(schedule, planner, chosen, names.as_written)
    split = {node.outputs[0].name: chip for node, chip in chips.items()}
    return Plan(name, names, placement, assemble(placement), split)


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
