"""A program's memory by tile, step, variable and kind."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilesim.dtypes import Ints
from tilesim.program.program import Program, Variable

NAMED_IN_OVERFLOW = 3


class LiveVariable(NamedTuple):
    name: str
    kind: str
    bytes: int
    address: int | None  # on one tile; None for a total over all tiles


class Memory:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.fullest_tile = int(program.tile_bytes.argmax())

    def __repr__(self) -> str:
        return f"Memory(fullest tile {self.fullest_tile}: {self.fullest_by_kind()})"

    @cached_property
    def live_bytes(self) -> dict[str, Ints]:
        """For each kind of variable, `[step, tile]`."""
        program, tiles = self._program, self._program.target.tiles
        steps = len(program.steps)
        changes = {
            kind: np.zeros((steps + 1, tiles), np.int64)
            for kind in ("temporary", "exchange_buffer")
        }
        constant = np.zeros(tiles, np.int64)
        for variable, first, last in self.lifetimes():
            if variable.kind == "always_live":
                constant += variable.bytes
            else:
                changes[variable.kind][first] += variable.bytes
                changes[variable.kind][last + 1] -= variable.bytes
        live = {
            kind: np.cumsum(change, axis=0, out=change)[:-1] for kind, change in changes.items()
        }
        return {"always_live": np.broadcast_to(constant, (steps, tiles)), **live}

    @cached_property
    def peak_steps(self) -> Ints:
        """For each tile, the step at which most is live on it."""
        steps: Ints = (self.live_bytes["temporary"] + self.live_bytes["exchange_buffer"]).argmax(
            axis=0
        )
        return steps

    @cached_property
    def by_kind(self) -> dict[str, Ints]:
        """Each tile's bytes at its peak step. The kinds add up to the tile's high-water mark."""
        tiles = np.arange(self._program.target.tiles)
        kinds = {kind: live[self.peak_steps, tiles] for kind, live in self.live_bytes.items()}
        kinds["code_and_stack"] = self._program.code_bytes
        return {**kinds, "gaps": self._program.tile_bytes - sum(kinds.values())}

    def fullest_by_kind(self) -> dict[str, int]:
        return {kind: int(sizes[self.fullest_tile]) for kind, sizes in self.by_kind.items()}

    def live(self, step: int, tile: int | None = None) -> list[LiveVariable]:
        """The variables live at a step, on one tile or on all together, largest first."""
        program, found = self._program, []
        for index in np.flatnonzero(
            (program.first_use <= step) & (step <= program.last_use)
        ).tolist():
            variable = program.variables[index]
            size = int(variable.bytes.sum() if tile is None else variable.bytes[tile])
            address = None if tile is None else int(program.addresses[index, tile])
            if size:
                found.append(LiveVariable(variable.name, variable.kind, size, address))
        return sorted(found, key=lambda variable: -variable.bytes)

    def lifetimes(self) -> list[tuple[Variable, int, int]]:
        """Each variable that is ever live, with its first and its last step."""
        program = self._program
        spans = zip(program.variables, program.first_use.tolist(), program.last_use.tolist())
        return [span for span in spans if span[2] >= 0]

    def overflow(self) -> str:
        """Why the plan does not fit."""
        program, tile = self._program, self.fullest_tile
        step, kinds = int(self.peak_steps[tile]), self.fullest_by_kind()
        live = self.live(step, tile)
        parts = [f"{variable.name!r} {variable.bytes:,} B" for variable in live[:NAMED_IN_OVERFLOW]]
        if rest := live[NAMED_IN_OVERFLOW:]:
            parts.append(f"{len(rest)} more {sum(variable.bytes for variable in rest):,} B")
        parts.append(f"code and stack {kinds['code_and_stack']:,} B")
        parts += [f"gaps {kinds['gaps']:,} B"] * bool(kinds["gaps"])
        return (
            f"plan does not fit: tile {tile} needs {program.tile_bytes[tile]:,} B of"
            f" {program.target.bytes_per_tile:,} B at step {step} ({program.steps[step].label}).\n"
            f"Live there: {', '.join(parts)}."
        )
