"""How a plan's figures differ from recorded ones, and which ops account for it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tilesim.base.errors import Error
from tilesim.display.text import counted
from tilesim.lab.figures import GATED, Result

MOST_OPS = 5


@dataclass(frozen=True)
class Change:
    """A figure that changed, or one op's share of it."""

    name: str
    old: int
    new: int
    causes: tuple[Change, ...] = ()  # the largest first

    def cells(self) -> tuple[str, str, str]:
        """The old value, the new one, and the difference."""
        if isinstance(self.old, bool):
            return "yes" if self.old else "no", "yes" if self.new else "no", ""
        return f"{self.old:,}", f"{self.new:,}", f"{self.new - self.old:+,}"


def checked_tolerance(percent: object) -> float:
    if isinstance(percent, bool) or not isinstance(percent, numbers.Real):
        raise Error(f"the tolerance must be a number of percent, found {percent!r}")
    if not 0 <= float(percent) < math.inf:
        raise Error(f"the tolerance must be 0 percent or more, and finite; found {percent!r}")
    return float(percent)


def drift(old: Result, new: Result, tolerance: float) -> list[Change]:
    """The gated figures that moved, either way, by more than `tolerance` percent of the old."""
    allowed = Fraction(str(tolerance)) / 100  # exact, so that the limit itself passes
    changes = [
        Change(name, old[name], new[name], _causes(old, new, name))
        for name in GATED
        if abs(new[name] - old[name]) > allowed * old[name]
    ]
    if old["fits"] != new["fits"]:
        changes.append(Change("fits", old["fits"], new["fits"]))
    return changes


def _causes(old: Result, new: Result, figure: str) -> tuple[Change, ...]:
    if "ops" not in old:
        return ()
    changed = []
    for label in {**new["ops"], **old["ops"]}:
        before = old["ops"].get(label, {}).get(figure, 0)
        after = new["ops"].get(label, {}).get(figure, 0)
        if before != after:
            changed.append(Change(label, before, after))
    changed.sort(key=lambda change: -abs(change.new - change.old))
    if rest := changed[MOST_OPS:]:
        olds, news = sum(x.old for x in rest), sum(x.new for x in rest)
        changed[MOST_OPS:] = [Change(counted(len(rest), "other op"), olds, news)]
    return tuple(changed)


def drift_rows(changes: Sequence[Change]) -> Iterator[tuple[str, str, str, str, str]]:
    """Name, old, new, difference and percentage: each figure, with its ops indented below."""
    for change in changes:
        measurable = change.old and not isinstance(change.old, bool)
        percent = f"{(change.new - change.old) / change.old:+,.1%}" if measurable else ""
        yield change.name, *change.cells(), percent
        for cause in change.causes:
            yield f"  {cause.name}", *cause.cells(), ""
