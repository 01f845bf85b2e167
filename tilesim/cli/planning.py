"""One plan from the common options, and `tilesim explain`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import tilesim as ts
from tilesim import progress
from tilesim.cli import terminal
from tilesim.cli.working import working
from tilesim.hardware.target import resolve_target
from tilesim.lab.models import resolve_model
from tilesim.lab.sizing import Dims
from tilesim.text import counted, dims_text


@dataclass(frozen=True)
class Request:
    model: str
    dims: dict[str, int]
    target: str
    tiles: int | None
    strategy: str

    def compiler(self) -> Callable[[ts.Graph], ts.Plan]:
        """Refuses a bad target or strategy now, ahead of a model that is slow to build."""
        from tilesim.compiler.pipeline import resolve_strategy

        target, strategy = resolve_target(self.target, self.tiles), resolve_strategy(self.strategy)
        progress.report(f"Building {self.model}")
        return lambda graph: ts.compile(graph, target, strategy)

    def planned(self) -> tuple[ts.Plan, str]:
        """The plan and its title."""
        compile = self.compiler()
        model = resolve_model(self.model)
        plan = compile(model.build(self.dims))
        return plan, self.title(plan, model.completed(self.dims))

    def title(self, plan: ts.Plan, dims: Dims) -> str:
        return f"{setting(self.model, dims, self.target, plan.target.tiles)}, {self.strategy}"


def setting(model: str, dims: Dims, target: str, tiles: int) -> str:
    sizes = f" ({dims_text(dims)})" if dims else ""
    return f"{model}{sizes} on {target}, {counted(tiles, 'tile')}"


def duration(cycles: int, target: ts.Target) -> str:
    amount = cycles / (target.clock_ghz * 1e3)
    for unit in ("us", "ms"):
        if amount < 1000:
            return f"{amount:.2f} {unit}"
        amount /= 1000
    return f"{amount:,.2f} s"


def explain(request: Request, tensor: str | None) -> None:
    with working():
        plan, _ = request.planned()
        text = plan.explain(tensor)
    terminal.say(text)
