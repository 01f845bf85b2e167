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
from tilesim.passes.outline_stages import RunsBackward
from tilesim.program.profile import Profile
from tilesim.strategies.splitting.cuts import fastest_splits, leanest_split
from tilesim.strategies.splitting.estimates import Cuts, Estimates
from tilesim.strategies.splitting.survey import Load, Survey

MOST_CORRECTIONS = 5
OPS_FOR_SPARE_TRIALS, MOST_SPARE_TRIALS = 600, 24
NEAR_TIE, NEAR_MISS = 1.05, 1.4
MANY_TRIALS, MOST_CHIPS_IN_TURN = 8, 8
MOST_HOPE = 1.2  # the estimates leave out some copies, such as those of Calls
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
    survey = Survey(graph, planner, rule)
    estimates = Estimates(survey, planner.target, planner.options.micro_batches, graph.recomputes)
    trials = _Trials(survey, estimates, attempt)
    # A small graph can afford more trials. The smallest get all those that fewer chips would get,
    # so that another chip cannot make them slower.
    spare = min(OPS_FOR_SPARE_TRIALS // max(len(graph.nodes), 1), MOST_SPARE_TRIALS)
    fewer = range(1, min(estimates.most_chips, MOST_CHIPS_IN_TURN)) if spare >= MANY_TRIALS else ()
    for chips in (*fewer, estimates.most_chips):
        trials.try_until_one_fits(chips)
        trials.try_near_ties(chips, spare)
    trials.try_fewer_chips()
    best, fits = trials.best, trials.profile.fits
    return Split(
        trials.chips_of(best), trials[best], lambda: _reasons(best, survey, estimates, fits)
    )


class _Trials(Generic[Trial]):
    """The splits that have been compiled."""

    def __init__(
        self, survey: Survey, estimates: Estimates, attempt: Callable[[Mapping[Node, int]], Trial]
    ) -> None:
        self._survey, self._estimates, self._attempt = survey, estimates, attempt
        self._made: dict[Cuts, Trial] = {}

    def __getitem__(self, cuts: Cuts) -> Trial:
        return self._made[cuts]

    def _try(self, cuts: Cuts) -> Trial:
        """A split that no pipeline can run stands for the one with a cut less."""
        if cuts not in self._made:
            progress.report(f"Trying a split over {counted(len(cuts) + 1, 'chip')}")
            try:
                self._made[cuts] = self._attempt(self.chips_of(cuts))
            except RunsBackward:
                if not cuts:
                    raise
                self._made[cuts] = self._try(cuts[:-1])
        return self._made[cuts]

    @property
    def best(self) -> Cuts:
        def rank(cuts: Cuts) -> tuple[int, int, int]:
            profile = self[cuts].profile
            return 0 if profile.fits else profile.max_tile_bytes, profile.cycles, len(cuts)

        return min(self._made, key=rank)

    @property
    def profile(self) -> Profile:
        return self[self.best].profile

    def chips_of(self, cuts: Cuts) -> dict[Node, int]:
        ops = self._estimates.ops
        return {
            node: chip
            for chip, (_, first, end) in enumerate(self._estimates.spans(cuts))
            for node in self._survey.ops[ops[first] : ops[end]]
        }

    def try_until_one_fits(self, chips: int) -> None:
        """Each trial corrects the estimates of memory."""
        estimates = self._estimates
        for _round in range(MOST_CORRECTIONS):
            cuts, *_ = fastest_splits(estimates, chips) or [leanest_split(estimates, chips)]
            if cuts in self._made:
                break
            estimates.correct(cuts, (chip.max_tile_bytes for chip in self._try(cuts).profile.chips))

    def try_near_ties(self, chips: int, count: int) -> None:
        """And near misses of memory."""
        cycles_of = self._estimates.cycles_of
        for cuts in fastest_splits(self._estimates, chips, NEAR_MISS)[:count] if count else ():
            if self.profile.fits and cycles_of(cuts) >= NEAR_TIE * cycles_of(self.best):
                break
            self._try(cuts)

    def try_fewer_chips(self) -> None:
        """Where the best trial is far slower than its estimate, one with fewer cuts may beat it."""
        cycles_of = self._estimates.cycles_of
        for chips in range(len(self.best), 0, -1):
            if self.profile.cycles <= MOST_HOPE * cycles_of(self.best):
                break
            for cuts in fastest_splits(self._estimates, chips)[:1]:
                if cycles_of(cuts) < self.profile.cycles:
                    self._try(cuts)


def _reasons(cuts: Cuts, survey: Survey, estimates: Estimates, fits: bool) -> Iterator[str]:
    if fits:
        yield "tilesim chose the split that fits with the shortest run, its links included."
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
