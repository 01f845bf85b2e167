"""`compile`: from a graph, through the passes and a strategy, to a plan."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tilesim.base import catalog, limits, usercode
from tilesim.base.errors import Error, unknown
from tilesim.base.options import Options
from tilesim.compiler.plan import Plan
from tilesim.compiler.programs import Programs, rule_behind
from tilesim.graph.graph import Graph, Together
from tilesim.hardware.target import Target, resolve_target
from tilesim.lowering.memo import SharedMemo
from tilesim.lowering.planner import Planner, blaming_own_ops
from tilesim.passes.locate_ops import is_placed, require_chips
from tilesim.passes.training import training
from tilesim.program.streaming import require_streaming_memory
from tilesim.strategies.custom import Strategy
from tilesim.strategies.saved.reader import Choices, is_choices_file
from tilesim.strategies.saved.subject import subject_of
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


def compile_together(
    graphs: Mapping[str, Graph],
    target: Target | str | os.PathLike[str] = "mk2",
    strategy: Strategy | Search | str = "unwind",
    inplace: bool = True,
    *,
    runs: Mapping[str, int] = {},
    **options: Any,
) -> dict[str, Plan]:
    """Plans by name, which share the chips, and their constants and states of equal name.

    `runs` says how often each runs, for choosing layouts. The `options` are those of `compile`.
    """
    if not isinstance(graphs, Mapping) or not graphs:
        raise Error(f"compile_together: expected a dict of graphs by name, found {graphs!r}")
    for name, count in runs.items():
        if name not in graphs:
            raise unknown("program", name, graphs)
        limits.integer(count, f"runs of {name!r}", 1)
    return _compiled(Together(graphs, runs), target, strategy, compile_options(options), inplace)


def compile_options(keywords: Mapping[str, Any]) -> Options:
    """From keywords that `compile` would take."""
    known = compile.__kwdefaults__ or {}
    for name in keywords.keys() - known.keys():
        raise unknown("compile option", name, known)
    return Options(**keywords)


def compile_with(
    graph: Graph,
    target: Target | str | os.PathLike[str],
    strategy: Strategy | Search | Choices | str | os.PathLike[str],
    options: Options,
    inplace: bool = True,
    memo: SharedMemo | None = None,
) -> Plan:
    _require_graph(graph)
    if options.train is not None:
        graph = training(
            graph,
            options.loss,
            options.train,
            recompute=options.recompute,
            master_weights=options.master_weights,
        )
    together = graph.together or Together({"": graph})
    plans = _compiled(together, target, strategy, options, inplace, memo)
    return next(plans[name] for name, each in together.graphs.items() if each is graph)


def _require_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise Error(f"compile: expected a Graph, found {type(graph).__name__}")


def _compiled(
    together: Together,
    target: Target | str | os.PathLike[str],
    strategy: Strategy | Search | Choices | str | os.PathLike[str],
    options: Options,
    inplace: bool,
    memo: SharedMemo | None = None,
) -> dict[str, Plan]:
    chosen = resolve_strategy(strategy)
    planner = Planner(resolve_target(target), bool(inplace), options, memo)
    for graph in together.graphs.values():
        _require_graph(graph)
        if not graph.outputs and not graph.updates:
            raise Error("the graph has no outputs; name one with g.output(name, tensor)")
        require_chips(graph, planner.target.chips)
    with blaming_own_ops(), _collector_paused():
        programs = Programs(together, planner)
        lead = programs.lead
        if isinstance(chosen, Choices):
            if len(together.graphs) > 1:
                raise Error(f"{chosen.name} has the choices of one program, and these are several")
            chosen.require(subject_of(lead.folded, planner))
        if planner.target.chips == 1 or is_placed(lead.start.graph):
            plan = programs.planned(chosen)
        elif isinstance(chosen, Choices) and (chips := chosen.split(lead.start.graph)) is not None:
            plan = programs.planned(chosen, chips)
            plan.split_reasons = lambda: [f"The split is from {chosen.name}."]
        else:
            # The split is found under a rule. Any other strategy then works within it.
            rule = rule_behind(chosen)
            split = choose_split(lead.start.graph, planner, rule, partial(programs.planned, rule))
            plan = split.trial if rule is chosen else programs.planned(chosen, split.chips)
            plan.split_reasons = split.reasons
        plans = dict(plan.together or {lead.name: plan})
        require_streaming_memory(*(each._assembly.program for each in plans.values()))
        for each in programs.all if options.precision == "half" else ():
            graph = programs.shared.alike(each.written).graph
            plans[each.name]._check_halves_by(partial(_in_float32, graph, planner))
        planner.forget()  # before the collector is on again, which would scan it all
    return {name: plans[name] for name in together.graphs}


def _in_float32(graph: Graph, planner: Planner) -> Plan:
    """The plan that settles a doubt about a run in half."""
    options, chips = planner.options, planner.target.chips if is_placed(graph) else 1
    target = replace(planner.target, chips=chips * (options.replicas or 1))
    return compile(graph, target, micro_batches=options.micro_batches, replicas=options.replicas)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Planning makes many objects that all stay alive, so collecting would only scan them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if gc.get_count()[0] > gc.get_threshold()[0]:
                gc.collect(1)  # or they would be scanned twice on their way to the old generation
            gc.enable()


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
