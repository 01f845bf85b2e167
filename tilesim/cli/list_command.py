"""`tilesim list`."""

from __future__ import annotations

import inspect

from tilesim.base import catalog
from tilesim.cli import terminal
from tilesim.display.text import dims_text
from tilesim.hardware.target import BUILT_IN, Target
from tilesim.lab.models import resolve_model
from tilesim.workloads import WORKLOADS


def show_all() -> None:
    workloads = []
    for name, function in WORKLOADS.items():
        purpose = (inspect.getdoc(function) or "").partition("\n")[0]
        workloads += [(name, purpose), ("", f"  {dims_text(resolve_model(name).defaults)}")]
    styles = ("", "dim") * len(WORKLOADS)
    terminal.table(("workload", "what it is, and its dims"), workloads, (), styles)
    terminal.say()
    terminal.table(("strategy", "how it chooses layouts"), catalog.STRATEGIES.items(), ())
    terminal.say()
    targets = [
        (chip.name, f"{chip.tiles:,}", f"{chip.bytes_per_tile:,}", f"{chip.clock_ghz:.2f}")
        for chip in map(Target.named, BUILT_IN)
    ]
    terminal.table(("target", "tiles", "bytes per tile", "GHz"), targets, numbers=(1, 2, 3))
