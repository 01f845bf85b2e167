"""How a plan's figures differ from recorded ones, and which ops account for it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from tilesim.base.errors import Error
from tilesim.display.text import counted
from tilesim.lab.figures import GATED, GATED_IF_THERE, Result
from tilesim.lab.op_pairs import Share, paired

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
    gated = [name for name in (*GATED, *GATED_IF_THERE) if name in old and name in new]
    moved = [name for name in gated if abs(new[name] - old[name]) > allowed * old[name]]
    ops = _ops(old, new) if moved else []
    changes = [Change(name, old[name], new[name], _causes(ops, name)) for name in moved]
    if old["fits"] != new["fits"]:
        changes.append(Change("fits", old["fits"], new["fits"]))
    return changes


def op_changes(old: Result, new: Result) -> list[str]:
    """A line each for the ops that were added, removed and changed, and for those renamed."""
    groups: dict[str, list[str]] = {"Added": [], "Removed": [], "Changed": []}
    renamed = 0
    for op in _ops(old, new):
        if not (op.before and op.after):
            groups["Added" if op.after else "Removed"].append(op.label)
        elif _is_changed(op.before, op.after):
            groups["Changed"].append(op.text)
        elif op.note:
            renamed += 1
    lines = []
    for what, labels in groups.items():
        if labels:
            more = f" and {len(labels) - MOST_OPS:,} more" if labels[MOST_OPS:] else ""
            lines.append(f"{what}: {', '.join(labels[:MOST_OPS])}{more}.")
    return [*lines, f"Only renamed: {counted(renamed, 'op')}."] if renamed else lines


class _Op(NamedTuple):
    label: str
    note: str
    before: Share
    after: Share

    @property
    def text(self) -> str:
        return f"{self.label} ({self.note})" if self.note else self.label


def _ops(old: Result, new: Result) -> list[_Op]:
    if "ops" not in old:
        return []
    olds_of, ops = paired(old["ops"], new["ops"]), []
    for label, share in new["ops"].items():
        if (was := olds_of.get(label)) is None:
            ops.append(_Op(label, "added", {}, share))
        else:
            note = "" if was == label else f"was {was.partition(' ')[2]}"
            ops.append(_Op(label, note, old["ops"][was], share))
    kept = set(olds_of.values())
    return ops + [_Op(x, "removed", share, {}) for x, share in old["ops"].items() if x not in kept]


def _is_changed(before: Share, after: Share) -> bool:
    """An op's share of memory is left out: it moves with the peak, whatever the op does."""
    return any(before.get(name) != after.get(name) for name in ("cycles", "exchange_bytes"))


def _causes(ops: Sequence[_Op], figure: str) -> tuple[Change, ...]:
    changed = [Change(op.text, op.before.get(figure, 0), op.after.get(figure, 0)) for op in ops]
    changed = [change for change in changed if change.old != change.new]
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
