"""Choose a split by the estimates, and check it against the program that it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from tilesim.base import progress
from tilesim.display.text import counted
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.lowering.planner import Planner
from tilesim.program.profile import Profile
from tilesim.strategies.splitting.cuts import fastest_splits, leanest_split
from tilesim.strategies.splitting.estimates import Cuts, Estimates
from tilesim.strategies.splitting.survey import Load, Survey

MOST_CORRECTIONS = 5
OPS_FOR_SPARE_TRIALS, MOST_SPARE_TRIALS = 600, 24
NEAR_TIE, NEAR_MISS = 1.05, 1.4
NAMED_TENSORS = 3


class Tried(Protocol):
    @property
    def profile(self) -> Profile: ...


Trial = TypeVar("Trial", bound=Tried)


@dataclass(frozen=True)
class Split(Generic[Trial]):
    chips: Mapping[Node, int]
    trial: Trial
    reasons: Callable[[], Iterator[str]]


def choose_split(
    graph: Graph, planner: Planner, rule: str, attempt: Callable[[Mapping[Node, int]], Trial]
) -> Split[Trial]:
    """The fastest that fits under a rule, or else the smallest."""
    survey, micro_batches = Survey(graph, planner, rule), planner.options.micro_batches
    estimates = Estimates(survey, planner.target, micro_batches, graph.recomputes)
    trials: dict[Cuts, Trial] = {}

    def chips_of(cuts: Cuts) -> dict[Node, int]:
        return {
            node: chip
            for chip, (_, first, end) in enumerate(estimates.spans(cuts))
            for node in survey.ops[estimates.ops[first] : estimates.ops[end]]
        }

    def tried(cuts: Cuts) -> Profile:
        if cuts not in trials:
            progress.report(f"Trying a split over {counted(len(cuts) + 1, 'chip')}")
            trials[cuts] = attempt(chips_of(cuts))
        return trials[cuts].profile

    def rank(cuts: Cuts) -> tuple[int, int]:
        profile = tried(cuts)
        cycles = estimates.cycles_of(cuts) if micro_batches is None else profile.cycles
        return 0 if profile.fits else profile.max_tile_bytes, cycles

    for _round in range(MOST_CORRECTIONS):
        cuts, *_ = fastest_splits(estimates) or [leanest_split(estimates)]
        if cuts in trials:
            break
        estimates.correct(cuts, (chip.max_tile_bytes for chip in tried(cuts).chips))
    # A small graph can afford to settle near ties and near misses by more trials.
    spare_trials = min(OPS_FOR_SPARE_TRIALS // max(len(graph.nodes), 1), MOST_SPARE_TRIALS)
    tie = 1 if micro_batches is None else NEAR_TIE
    for cuts in fastest_splits(estimates, NEAR_MISS)[:spare_trials] if spare_trials else ():
        best = min(trials, key=rank)
        if tried(best).fits and estimates.cycles_of(cuts) >= tie * estimates.cycles_of(best):
            break
        tried(cuts)
    best = min(trials, key=rank)
    fits = tried(best).fits
    return Split(chips_of(best), trials[best], lambda: _reasons(best, survey, estimates, fits))


def _reasons(cuts: Cuts, survey: Survey, estimates: Estimates, fits: bool) -> Iterator[str]:
    if fits:
        yield "tilesim chose the split that fits with the fastest pipeline, its links included."
    else:
        yield "No split was found that fits, so tilesim chose the one with the least on a tile."
    ends = 0, *cuts, estimates.blocks
    for number, cut in enumerate(cuts):
        op = int(estimates.ops[cut])
        loads = sorted((load for span, load in survey.crossing(False) if op in span), key=_largest)
        names = [repr(load.name) for load in loads[:NAMED_TENSORS]]
        if len(loads) > NAMED_TENSORS:
            names.append(f"{len(loads) - NAMED_TENSORS} more")
        size = sum(load.bytes for load in loads)
        yield (
            f"The cut between chips {number} and {number + 1} is before {survey.ops[op].label},"
            f" where {size:,} B cross ({', '.join(names) or 'nothing'})."
        )
        for way, places in (
            ("earlier", range(ends[number] + 1, cut)),
            ("later", range(cut + 1, ends[number + 2])),
        ):
            others = [(*cuts[:number], each, *cuts[number + 1 :]) for each in places]
            yield f"  {_verdict(cuts, others, way, estimates)}"
    if fits and len(cuts) + 1 < estimates.target.chips:
        if len(cuts) + 1 == estimates.blocks:
            yield "No other cut is possible: an op, a loop or a state's update is never split."
        else:
            yield "Another cut would cost more on the links than it saves on the chips."


def _verdict(cuts: Cuts, others: list[Cuts], way: str, estimates: Estimates) -> str:
    if not others:
        return f"There is no {way} place for it."
    fitting = [each for each in others if estimates.fits(each)]
    if not fitting:
        return f"Any {way}, a chip would not fit, by estimate."
    loss = min(map(estimates.cycles_of, fitting)) / max(estimates.cycles_of(cuts), 1) - 1
    if loss < 0.0005:
        return f"The best {way} place is no faster by more than the estimates can tell."
    return f"At the best {way} place, a run is {loss:.1%} slower, by estimate."


def _largest(load: Load) -> int:
    return -load.bytes
