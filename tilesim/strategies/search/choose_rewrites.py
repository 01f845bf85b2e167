"""Choose the changes to a graph that pay, each judged by a rule's plan of the whole program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.display.text import counted
from tilesim.graph.tensor import Node
from tilesim.lowering.schedule import Schedule
from tilesim.passes.changes import Change
from tilesim.strategies.gains import Gain
from tilesim.strategies.rewrites import PASSES, Rewrites
from tilesim.strategies.rules import by_rule
from tilesim.strategies.run_order import cycles_of
from tilesim.strategies.search.inline_calls import call_cycles
from tilesim.strategies.search.phases import Measure, Outcome

MOST_MERGES_TRIED = 4  # kinds, the commonest first; the rest are tried together
MOST_GROWTH = 1.05


class Trial(NamedTuple):
    rewrites: Rewrites
    outcome: Outcome
    saved: dict[str, int]  # the cycles, by pass
    allowed_bytes: int

    @property
    def cycles(self) -> int:
        """Without the Calls' copies, which a later phase can take away."""
        profile = self.outcome.profile
        return profile.cycles - call_cycles(profile).total() * profile.cycles // max(
            profile.busy_cycles, 1
        )

    @property
    def rank(self) -> tuple[int, int]:
        """To make a plan fit again would cost more than these changes gain."""
        return max(self.outcome.profile.max_tile_bytes, self.allowed_bytes), self.cycles

    def gains(self) -> Iterator[Gain]:
        graph = self.rewrites.result.graph
        named = {tensor.name: tensor for tensor in graph.tensors}
        for name, changes in self.rewrites.made.items():
            names = [each for change in changes for each in change.names]
            subjects = tuple(named[each] for each in names if each in named)
            text = f"{PASSES[name].kind.value}, in {counted(len(changes), 'place')}"
            yield Gain(PASSES[name].kind, subjects, text, self.saved[name], 0)


def choose_rewrites(start: Outcome, measure: Measure) -> Trial:
    return _Chooser(start, measure).best()


class _Chooser:
    def __init__(self, start: Outcome, measure: Measure) -> None:
        self._start, self._measure = start, measure
        # A plan that must be squeezed anyway may grow a little.
        self._allowed = start.placement.planner.target.bytes_per_tile
        if not start.profile.fits:
            self._allowed = round(MOST_GROWTH * start.profile.max_tile_bytes)

    def best(self) -> Trial:
        plain = Trial(
            Rewrites.none(self._start.placement.schedule.graph), self._start, {}, self._allowed
        )
        for name in ("drop", "fold"):
            plain = self._better(plain, name, plain.rewrites.then(name, bool))
        best = self._better(plain, "fuse", plain.rewrites.then("fuse", bool), even_if_worse=True)
        unfused = _losing_kinds(plain, best)

        def fused(rewrites: Rewrites) -> Rewrites:
            return rewrites.then("fuse", lambda change: change.kind not in unfused)

        if unfused:
            fewer = self._better(plain, "fuse", fused(plain.rewrites))
            best, unfused = (fewer, unfused) if fewer.rank < best.rank else (best, set())
        best = min(plain, best, key=lambda trial: trial.rank)

        kinds = Counter(each.kind for each in PASSES["merge"].find(plain.rewrites.result.graph))
        ranked, merged = [kind for kind, _ in kinds.most_common()], list[Hashable]()
        for more in [*([kind] for kind in ranked[:MOST_MERGES_TRIED]), ranked[MOST_MERGES_TRIED:]]:
            tried = [*merged, *more]
            rewrites = plain.rewrites.then("merge", lambda change: change.kind in tried)  # noqa: B023
            if more and (better := self._better(best, "merge", fused(rewrites))) is not best:
                best, merged = better, tried
        return best

    def _better(
        self, before: Trial, name: str, rewrites: Rewrites, even_if_worse: bool = False
    ) -> Trial:
        """`name` is the pass that gets the credit."""
        if rewrites is before.rewrites:
            return before
        progress.report("Trying to fuse")
        planner, rule = self._start.placement.planner, self._start.placement.rule
        try:
            placement = by_rule.place(Schedule(rewrites.result.graph, planner), planner, rule)
        except Error:  # an op refuses what follows from it
            return before
        outcome = Outcome(placement, self._measure(placement))
        saved = dict.fromkeys(rewrites.made, 0) | before.saved
        saved[name] += before.outcome.profile.cycles - outcome.profile.cycles
        after = Trial(rewrites, outcome, saved, self._allowed)
        return after if even_if_worse or after.rank < before.rank else before


def _losing_kinds(plain: Trial, fused: Trial) -> set[Hashable]:
    """The kinds of group that take longer as one op than their members did."""

    def cycles(trial: Trial, node: Node | None) -> int:
        placement = trial.outcome.placement
        return cycles_of(placement, node) if node in placement.lowered and node else 0

    made = {node.outputs[0].name: node for node in fused.outcome.placement.schedule.nodes}
    changes: list[Change] = list(fused.rewrites.made.get("fuse", ()))
    losses: Counter[Hashable] = Counter()
    for change in changes:
        apart = sum(cycles(plain, node) for node in change.nodes)
        losses[change.kind] += cycles(fused, made.get(change.names[-1])) - apart
    return {kind for kind, loss in losses.items() if loss > 0}
