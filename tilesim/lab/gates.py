"""Hold the plans of one test to that test's own baseline file."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import tilesim as ts
from tilesim.base.errors import Error
from tilesim.display.settings import options_of
from tilesim.display.text import visible
from tilesim.lab.baselines import read_plans, write_baseline
from tilesim.lab.drift import checked_tolerance, drift, drift_rows, op_changes
from tilesim.lab.figures import Result, figures, totals
from tilesim.lab.revisions import revision_notice

FOLDER = "tilesim_baselines"
LONGEST_NAME = 80
UPDATE = "pass --tilesim-update to pytest"


def baseline_path(test_file: Path, names: Sequence[str]) -> Path:
    """A file for this test alone, whose name every file system allows and keeps apart."""
    name = ".".join(names)
    plain = re.sub(r"[^a-z0-9_.\[\]-]+", "_", name.lower())[:LONGEST_NAME]
    if plain != name:
        plain += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return test_file.parent / FOLDER / test_file.stem / f"{plain}.json"


class Gate:
    def __init__(self, path: Path, update: bool) -> None:
        self._path, self._update = path, update
        self._seen: dict[str, Result] = {}

    def complaint(self, plan: ts.Plan, name: str | None, tolerance: object) -> str | None:
        """Why the plan does not pass, if it does not. An update records it instead."""
        percent = checked_tolerance(tolerance)
        name = f"plan {len(self._seen) + 1}" if name is None else str(name)
        if name in self._seen:
            raise Error(f"this test has already checked a plan named {name!r}")
        new = {**_setting(plan), **figures(plan)}
        self._seen[name] = new
        # Read even for an update, which must leave alone a file that it does not understand.
        recorded = read_plans(self._path) if self._path.exists() else {}
        if self._update:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            plans = {**recorded, **self._seen}
            write_baseline(self._path, plans.values(), plans=plans)
            return None
        if name not in recorded:
            return f"there is no baseline for {name!r} in {self._path}; {UPDATE} to record one"
        if not (changes := drift(recorded[name], new, percent)):
            return None
        lines = [
            f"  {visible(label)}: {old} -> {now}  {difference}  {share}".rstrip()
            for label, old, now, difference, share in drift_rows(changes)
        ]
        lines += map(visible, op_changes(recorded[name], new))
        head = f"{name!r} drifted by more than {percent:g}% from {self._path}"
        for option, was in {"chips": recorded[name]["chips"], **options_of(recorded[name])}.items():
            if was != new[option]:
                lines.append(f"It was recorded with {option}={was!r}, and now has {new[option]!r}.")
        if notice := revision_notice([recorded[name]], f"{UPDATE}."):
            return "\n".join([notice, head, *lines])
        return "\n".join([head, *lines, f"To accept this, {UPDATE}."])


def summary(plan: ts.Plan) -> Result:
    """What a benchmark's record says of its plan."""
    return {**_setting(plan), **totals(plan)}


def _setting(plan: ts.Plan) -> Result:
    if not isinstance(plan, ts.Plan):
        raise Error(f"expected a Plan from tilesim.compile, found {type(plan).__name__}")
    chip = {"target": plan.target.name, "tiles": plan.target.tiles, "chips": plan.target.chips}
    return {**chip, "strategy": plan.strategy, **vars(plan.options)}
