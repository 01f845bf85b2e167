"""How long each tile is busy in one step."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.hardware import vertex_costs
from tilesim.hardware.target import Target
from tilesim.program.actions import Action, Compute, Copy, Link, RingStep, Streaming
from tilesim.program.program import Step


def tile_cycles(step: Step, target: Target) -> Ints:
    """Over the tiles of all chips, for one execution."""
    cycles, own = np.zeros(target.all_tiles, np.int64), _on_its_chip(step.action)
    for chip in step.chips:
        cycles[target.tiles_of(chip)][: len(own)] = own  # any tiles for streams come last
    return cycles


def _on_its_chip(action: Action) -> Array:
    target = action.target
    if isinstance(action, Compute):
        active = np.logical_or.reduce([call.active for call in action.calls])
        return np.where(active, target.launch_cycles + np.ceil(action.tile_cycles), 0)
    if isinstance(action, Link | RingStep | Streaming):
        return np.where(action.tile_bytes > 0, action.cost.cycles, 0)
    if not isinstance(action, Copy):
        return np.zeros(target.tiles)
    start = target.launch_cycles + vertex_costs.start_cycles(target)
    wire = np.maximum(action.total("send_cycles"), action.total("receive_cycles"))
    parts = [
        (start, action.total("cycles_before")),
        (target.sync_cycles + target.exchange_setup_cycles, wire),
        (start, action.total("cycles_after")),
    ]
    return np.asarray(sum(np.where(own > 0, fixed + np.ceil(own), 0) for fixed, own in parts))
