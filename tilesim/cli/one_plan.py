"""One plan from the common options, and `tilesim explain`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tilesim as ts
from tilesim.base import progress
from tilesim.base.options import Options
from tilesim.cli import terminal
from tilesim.cli.fixed_values import single_fixed
from tilesim.cli.flags import Flags, single
from tilesim.cli.options import count_of, single_dims, single_settings
from tilesim.cli.progress_display import working
from tilesim.display.settings import chosen_options, fixed_texts, setting
from tilesim.display.text import counted
from tilesim.hardware.target import BUILT_IN, resolve_target
from tilesim.lab.cases import Case, chips_for
from tilesim.lab.dims_from_data import Dims
from tilesim.lab.models import Model, resolve_model
from tilesim.lab.target_keys import Changes, changed_target, followers_of

# As typed: --target, --tiles, --chips and --set.
Machine = tuple[str, int | None, int | None, Sequence[str] | None]


@dataclass(frozen=True)
class Request:
    model: str
    dims: dict[str, int]
    target: str
    tiles: int | None
    strategy: str
    options: Options
    chips: int | None = None
    changes: Changes = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: str,
        strategy: str,
        flags: Flags,
        machine: Machine,
        dim: Sequence[str] | None,
        fix: Sequence[str] | None = None,
    ) -> Request:
        """From what was typed."""
        target, tiles, chips, settings = machine
        changes = single_settings(settings)
        tiles = count_of("tiles", tiles, changes.pop("tiles", None))
        chips = count_of("chips", chips, changes.pop("chips", None))
        options = single(flags)
        if chips is None and options.members > 1:
            chips = chips_for(resolve_target(target), options)
        planned = strategy, options, chips, changes, single_fixed(fix)
        return cls(model, single_dims(dim), target, tiles, *planned)

    def resolved_model(self, to_build: bool = True) -> Model:
        return resolve_model(self.model, to_build, self.fixed)

    def machine(self) -> ts.Target:
        """The target, with notes on what is unusual about it."""
        target = changed_target(self.target, self.tiles, self.chips, self.changes)
        note_imagined_chip(self.target, target.tiles)
        note_followers(self.changes)
        return target

    def case(self, dims: Dims) -> Case:
        target = resolve_target(self.target, self.tiles, self.chips)
        planned = self.strategy, self.options, target.chips, self.changes, self.fixed
        return Case(self.model, dict(dims), self.target, target.tiles, *planned)

    def compiler(self) -> Callable[[ts.Graph], ts.Plan]:
        """Refuses a bad target or strategy now, ahead of a model that is slow to build."""
        from tilesim.compiler.pipeline import compile_with, resolve_strategy

        target, strategy = self.machine(), resolve_strategy(self.strategy)
        progress.report(f"Building {self.model}")

        def compile(graph: ts.Graph) -> ts.Plan:
            plan = compile_with(graph, target, strategy, self.options)
            for note in plan.notes if target.chips > 1 else ():
                terminal.note(f"note: {note}")
            return plan

        return compile

    def planned(self) -> tuple[ts.Plan, str]:
        """The plan and its title."""
        compile = self.compiler()
        model = self.resolved_model()
        plan = compile(model.build(self.dims))
        return plan, self.title(plan, model.completed(self.dims))

    def title(self, plan: ts.Plan, dims: Dims) -> str:
        chosen, target = {**self.changes, **chosen_options(vars(self.options))}, plan.target
        given = {**dims, **fixed_texts(self.fixed)}
        planned_for = setting(self.model, given, self.target, target.tiles, target.chips, chosen)
        return f"{planned_for}, {self.strategy}"


def note_imagined_chip(target: str, tiles: int) -> None:
    if target in BUILT_IN and tiles > (real := ts.Target.named(target).tiles):
        chips = math.ceil(tiles / real)
        terminal.note(
            f"note: no such chip exists: {target} has {counted(real, 'tile')}, not {tiles:,}."
            " The figures are for one imagined chip, with no links between chips."
            f" For real chips and their links, give --chips {chips} in place of --tiles."
        )


def note_followers(keys: Iterable[str]) -> None:
    for key, follower in followers_of(keys).items():
        terminal.note(f"note: {follower} keeps its ratio to {key}. Set it too, to part them.")


def explain(request: Request, tensor: str | None) -> None:
    with working():
        plan, _ = request.planned()
        text = plan.explain(tensor)
    terminal.say(text)
