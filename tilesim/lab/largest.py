"""The largest size of a dim at which a model fits.

Memory does not grow steadily with a size: one that divides well among the tiles can fit where a
smaller one does not. So bisection only finds an edge, and sizes beyond it are tried too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.base.options import Options
from tilesim.compiler.fitter import NEAR, PROPORTIONS, Fitter, is_hopeless, rank, share
from tilesim.compiler.plan import Plan

MOST_DOUBLINGS = 40
ODD_FACTORS = (1, 3, 5, 7)
ROUND_SIZES, ROUNDS, SEARCHES, PROPORTIONS_TRIED = 6, 2, 2, 3


class Trial(NamedTuple):
    share: float  # of a tile, that the best plan needs
    proportion: float
    is_hopeless: bool = False

    @property
    def fits(self) -> bool:
        return self.share <= 1


REFUSED = Trial(float("inf"), 1.0)


class Sizer:
    """`fitter` builds the model at a size. `trials` holds what each size that was tried needs."""

    def __init__(
        self,
        fitter: Callable[[int], Fitter],
        options: Options,
        on_trial: Callable[[int, Trial], None],
    ) -> None:
        self._fitter, self._options, self._on_trial = fitter, options, on_trial
        self.trials: dict[int, Trial] = {}

    @property
    def largest(self) -> int:
        return max((size for size, trial in self.trials.items() if trial.fits), default=0)

    def find(self) -> tuple[int, Plan]:
        """The size and its fastest plan. If none fits, the least size and its smallest plan."""
        step = self._least_size()
        self._double(step)
        for _ in range(ROUNDS):
            self._bisect(step)
            edge = self.largest
            self._look_ahead(step)
            if self.largest == edge:
                break
        self._bisect(1)  # the least size need not be the only step that the model takes
        misses = [size for size in self.trials if size > self.largest and self._is_near(size)]
        for size in sorted(sorted(misses, key=self._promise)[:SEARCHES], reverse=True):
            if self._note(size, self._fitter(size).compiled("search-memory", self._options)).fits:
                break
        size = self.largest or step
        fitter = self._fitter(size)
        plan = fitter.fastest(self._options)
        if not plan.profile.fits and self.largest:
            rule = fitter.by_rule(self._options, most=self.trials[size].proportion)
            plan = min(plan, rule, key=rank)
        return size, plan

    def _least_size(self) -> int:
        """A model may take only multiples of some size."""
        refusals = []
        for size in (odd << power for odd in ODD_FACTORS for power in range(11)):
            try:
                self._fitter(size)
            except Error as refusal:
                refusals.append(refusal)
            else:
                return size
        raise refusals[0]

    def _double(self, size: int) -> None:
        for _ in range(MOST_DOUBLINGS):
            if not self._is_near(size):
                return
            size *= 2
        raise Error(f"the model fits at {size // 2:,}, so its memory hardly depends on that dim")

    def _bisect(self, step: int) -> None:
        while True:
            low = self.largest
            if low == max(self.trials):  # looking ahead has passed every size that failed
                self._double(low)
                continue
            high = min(size for size in self.trials if size > low)
            middle = (low + high) // (2 * step) * step
            if middle <= low:
                return
            self._trial(middle)

    def _look_ahead(self, step: int) -> None:
        """The next size, and the next multiples of each power of two."""
        edge = self.largest
        grains = [step << power for power in range((edge // step).bit_length() + 1)]
        sizes = {(edge // grain + ahead) * grain for grain in grains for ahead in (1, 2)}
        ceiling = min((size for size, each in self.trials.items() if each.is_hopeless), default=0)
        near = [
            size
            for size in sizes - self.trials.keys()
            if size <= 1.5 * edge + step and not 0 < ceiling <= size
        ]
        # The roundest first.
        for size in sorted(near, key=lambda size: (-(size & -size), size))[:ROUND_SIZES]:
            if size > self.largest:
                self._trial(size)

    def _is_near(self, size: int) -> bool:
        trial = self._trial(size)
        return trial.share <= NEAR and not trial.is_hopeless

    def _promise(self, size: int) -> float:
        return self.trials[size].share / math.sqrt(size)

    def _trial(self, size: int) -> Trial:
        if size in self.trials:
            return self.trials[size]
        progress.report(f"Building the model at {size:,}")
        most = self.trials[self.largest].proportion if self.largest else PROPORTIONS[1]
        try:
            return self._note(
                size, self._fitter(size).by_rule(self._options, most, PROPORTIONS_TRIED)
            )
        except Error:  # the model does not take this size
            self.trials[size] = REFUSED
            return REFUSED

    def _note(self, size: int, plan: Plan) -> Trial:
        trial = Trial(share(plan), plan.options.memory_proportion, is_hopeless(plan))
        self.trials[size] = trial
        self._on_trial(size, trial)
        return trial
