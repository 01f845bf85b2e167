"""A case is one row of a comparison: a model at some dims, on a target, under a strategy."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tilesim as ts
from tilesim.base import progress, usercode
from tilesim.base.errors import Error, unknown
from tilesim.base.limits import MAX_CHIPS
from tilesim.base.options import Options
from tilesim.compiler.fitter import NEAR, PROPORTIONS, is_hopeless
from tilesim.compiler.pipeline import compile_with, resolve_strategy
from tilesim.display.studies import items_per_second
from tilesim.hardware.target import BUILT_IN
from tilesim.lab.figures import Result, figures
from tilesim.lab.models import hub_config, hub_text, is_onnx, resolve_model
from tilesim.lab.target_keys import Changes, changed_target
from tilesim.strategies.saved.reader import is_choices_file
from tilesim.strategies.search.search import SEARCHES


@dataclass(frozen=True)
class Case:
    """Plain values, so that a case can be written down and sent to another process."""

    model: str
    dims: dict[str, int]
    target: str
    tiles: int
    strategy: str
    options: Options = dataclasses.field(default_factory=Options)
    chips: int = 1
    changes: Changes = dataclasses.field(default_factory=dict)  # to the target's other keys
    fixed: dict[str, Any] = dataclasses.field(default_factory=dict)  # inputs, as JSON holds them

    def machine(self) -> ts.Target:
        return changed_target(self.target, self.tiles, self.chips, self.changes)

    def result(self, outcome: Result) -> Result:
        fields = dataclasses.asdict(self)
        options = fields.pop("options")
        changes = fields.pop("changes")
        fields.update(options, **({"set": changes} if changes else {}))
        if not self.fixed:
            del fields["fixed"]
        if "seconds" in outcome:
            fields["items_per_second"] = items_per_second({**fields, **outcome})
        return {**fields, **outcome}

    def files(self) -> dict[str, tuple[Path, str]]:
        """For each field that refers to a file: its path, and the `:name` that follows it."""
        found = {}
        for field in ("model", "strategy"):
            if reference := usercode.split_reference(getattr(self, field)):
                path, name = reference
                found[field] = path, f":{name}"
        if is_onnx(self.model):
            found["model"] = Path(self.model), ""
        if config := hub_config(self.model):
            found["model"] = config, ""
        if is_choices_file(self.strategy):
            found["strategy"] = Path(self.strategy), ""
        if self.target not in BUILT_IN:
            found["target"] = Path(self.target), ""
        return found

    def moved(self, move: Callable[[Path], Path]) -> Case:
        """The same case, with its files found elsewhere. Slashes suit every system."""
        fields = {name: move(path).as_posix() + rest for name, (path, rest) in self.files().items()}
        if hub_config(self.model):
            fields["model"] = hub_text(Path(fields["model"]))
        return Case(**{**vars(self), **fields})

    def seen_from(self, folder: Path) -> Case:
        """With its relative paths starting from `folder`, not from the working directory."""
        return self.moved(
            lambda path: path if path.is_absolute() else Path(os.path.relpath(path, folder))
        )


def chips_for(target: ts.Target, options: Options) -> int:
    """Where no count is given, a target of one chip gets one for each member."""
    return min(options.members, MAX_CHIPS) if target.chips == 1 else target.chips


def expand(
    models: Sequence[str],
    dims: Mapping[str, Sequence[int]],
    targets: Sequence[str],
    tiles: Sequence[int],
    strategies: Sequence[str],
    options: Sequence[Options] = (Options(),),
    chips: Sequence[int] = (),
    keys: Mapping[str, Sequence[object]] = {},
    fixed: Mapping[str, Sequence[object]] = {},
) -> list[Case]:
    """Every combination, in the order given. What can be refused without compiling is refused here.

    A dim applies to the models that have it. With no `tiles` or `chips`, a target keeps its own.
    """
    for strategy in strategies:
        resolve_strategy(strategy)
    tile_counts: Sequence[int | None] = tiles or [None]
    chip_counts: Sequence[int | None] = chips or [None]
    changes = [dict(zip(keys, values)) for values in itertools.product(*keys.values())]
    machines = [
        (name, changed_target(name, *counts, changed), changed)
        for name in targets
        for counts in itertools.product(tile_counts, chip_counts)
        for changed in changes
    ]
    fixings = [dict(zip(fixed, values)) for values in itertools.product(*fixed.values())]
    resolved = [
        (resolve_model(text, False, fixing), fixing)
        for text in dict.fromkeys(models)
        for fixing in fixings
    ]
    known = dict.fromkeys(name for model, _ in resolved for name in model.defaults)
    for name in dims:
        if name not in known:
            raise unknown("dim", name, known)
    cases = []
    for model, fixing in resolved:
        own = [name for name in dims if name in model.defaults]
        for sizes in itertools.product(*(dims[name] for name in own)):
            chosen = model.completed(dict(zip(own, sizes)))
            cases += [
                Case(
                    model.name,
                    chosen,
                    name,
                    target.tiles,
                    strategy,
                    each,
                    target.chips if chips else chips_for(target, each),
                    changed,
                    fixing,
                )
                for (name, target, changed), each, strategy in itertools.product(
                    machines, options, strategies
                )
            ]
    return cases


@dataclass(frozen=True)
class _Built:
    model: str
    dims: dict[str, int]
    fixed: dict[str, Any]
    graph: ts.Graph


class Evaluator:
    """Plans cases, and keeps the last graph, which the next case most often shares."""

    def __init__(self) -> None:
        self._last: _Built | None = None

    def __call__(self, case: Case) -> Result:
        """The case's figures, or its `error`."""
        try:
            plan = compile_with(self._graph(case), case.machine(), case.strategy, case.options)
            return figures(plan) | self._remedy(case, plan)
        except (Exception, SystemExit) as cause:  # one case must not end a sweep
            return failure(cause)

    def _remedy(self, case: Case, plan: ts.Plan) -> Result:
        """The highest memory proportion below the case's own at which it fits, if it needs one."""
        if plan.profile.fits or is_hopeless(plan) or is_choices_file(case.strategy):
            return {}
        # A search fits wherever a rule does, and takes much longer to say so.
        strategy = "unwind" if case.strategy in SEARCHES else case.strategy

        @functools.cache
        def share(proportion: float) -> float:
            options = dataclasses.replace(case.options, memory_proportion=proportion)
            lower = compile_with(self._graph(case), plan.target, strategy, options)
            return lower.profile.max_tile_bytes / plan.target.bytes_per_tile

        lower = [each for each in PROPORTIONS if each < case.options.memory_proportion]
        # One low proportion tells whether the others are worth their time.
        if not lower or share(lower[-2:][0]) > NEAR:
            return {}
        return next(({"fits_at_proportion": each} for each in lower if share(each) <= 1), {})

    def _graph(self, case: Case) -> ts.Graph:
        wanted = case.model, case.dims, case.fixed
        if self._last is None or (self._last.model, self._last.dims, self._last.fixed) != wanted:
            self._last = None  # two large graphs may be one too many
            progress.report(f"Building {case.model}")
            graph = resolve_model(case.model, fixed=case.fixed).build(case.dims)
            self._last = _Built(*wanted, graph)
        return self._last.graph


def failure(cause: BaseException) -> Result:
    return {"error": str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"}
