"""A program's memory by tile, step, variable and kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.program.program import Program
from tilesim.program.variables import Variable

NAMED_IN_OVERFLOW = 3
VARIABLE_KINDS = ("always_live", "temporary", "exchange_buffer")


class LiveVariable(NamedTuple):
    name: str
    kind: str
    bytes: int
    address: int | None  # on one tile; None for a total over all tiles


class Memory:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.fullest_tile = int(program.tile_bytes.argmax())
        self.code = program.code  # the parts of `code_and_stack`

    def __repr__(self) -> str:
        return f"Memory(fullest tile {self.fullest_tile}: {self.fullest_by_kind()})"

    def _sweep(self) -> Iterator[Ints]:
        """For each step in turn, the live bytes as `[kind, tile]`. It is one array, changing."""
        born, dying = defaultdict(list), defaultdict(list)
        for variable, first, last in self.lifetimes():
            born[first].append(variable)
            dying[last].append(variable)
        live = np.zeros((len(VARIABLE_KINDS), self._program.target.all_tiles), np.int64)
        for step in range(len(self._program.steps)):
            for variable in born[step]:
                live[VARIABLE_KINDS.index(variable.kind), variable.tiles] += variable.bytes
            yield live
            for variable in dying[step]:
                live[VARIABLE_KINDS.index(variable.kind), variable.tiles] -= variable.bytes

    @cached_property
    def live_bytes(self) -> dict[str, Ints]:
        """For each kind of variable, `[step, tile]`."""
        return dict(zip(VARIABLE_KINDS, np.stack([live.copy() for live in self._sweep()], axis=1)))

    def live_totals(self, tiles: slice = slice(None)) -> dict[str, Ints]:
        """For each kind of variable, its bytes at each step on these tiles together."""
        totals = np.stack([live[:, tiles].sum(axis=1) for live in self._sweep()], axis=1)
        return dict(zip(VARIABLE_KINDS, totals))

    @cached_property
    def _peaks(self) -> tuple[Ints, Ints]:
        target = self._program.target
        tiles = target.all_tiles
        most, steps = np.full(tiles, -1), np.zeros(tiles, np.int64)
        kinds = np.zeros((len(VARIABLE_KINDS), tiles), np.int64)
        for step, live in enumerate(self._sweep()):
            for chip in self._program.steps[step].chips if step else range(target.chips):
                own = slice(chip * target.tiles, (chip + 1) * target.tiles)
                total = live[:, own].sum(axis=0)
                higher = total > most[own]
                if higher.any():
                    np.copyto(most[own], total, where=higher)
                    np.copyto(steps[own], step, where=higher)
                    np.copyto(kinds[:, own], live[:, own], where=higher)
        return steps, kinds

    @property
    def peak_steps(self) -> Ints:
        """For each tile, the step at which most is live on it."""
        return self._peaks[0]

    @cached_property
    def by_kind(self) -> dict[str, Ints]:
        """Each tile's bytes at its peak step. The gaps are the rest of its high-water mark."""
        kinds = dict(zip(VARIABLE_KINDS, self._peaks[1]))
        kinds["code_and_stack"] = np.sum(list(self.code.values()), axis=0)
        return {**kinds, "gaps": self._program.tile_bytes - sum(kinds.values())}

    def fullest_by_kind(self) -> dict[str, int]:
        return {kind: int(sizes[self.fullest_tile]) for kind, sizes in self.by_kind.items()}

    def live(self, step: int, tile: int | None = None) -> list[LiveVariable]:
        """The variables live at a step, on one tile or on all together, largest first."""
        program, found = self._program, []
        chip, own = divmod(tile or 0, program.target.tiles)
        for index in np.flatnonzero(
            (program.first_use <= step) & (step <= program.last_use)
        ).tolist():
            variable = program.variables[index]
            size = int(variable.bytes.sum() if tile is None else variable.bytes[own])
            address = None if tile is None else int(program.addresses[index][own])
            if size and (tile is None or variable.chip == chip):
                found.append(LiveVariable(variable.name, variable.kind, size, address))
        return sorted(found, key=lambda variable: -variable.bytes)

    def lifetimes(self) -> list[tuple[Variable, int, int]]:
        """Each variable that is ever live, with its first and its last step."""
        program = self._program
        spans = zip(
            program.variables, program.first_use.clip(0).tolist(), program.last_use.tolist()
        )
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
        if kinds["gaps"]:
            parts.append(f"gaps {kinds['gaps']:,} B")
        chip, own = divmod(tile, program.target.tiles)
        where = f"tile {own} of chip {chip}" if program.target.chips > 1 else f"tile {tile}"
        return (
            f"plan does not fit: {where} needs {program.tile_bytes[tile]:,} B of"
            f" {program.target.bytes_per_tile:,} B at step {step} ({program.steps[step].label}).\n"
            f"Live there: {', '.join(parts)}.\n"
            f"{self.too_large_for_a_chip() if program.target.chips > 1 else ''}"
            "Try `tilesim fit`, or ts.fit, which looks for a plan that does."
        )

    def too_large_for_a_chip(self) -> str:
        """A line on the op, if any, whose own variables overfill a tile."""
        program = self._program
        chip, tile = divmod(self.fullest_tile, program.target.tiles)
        positions: dict[str, list[int]] = defaultdict(list)
        touched: dict[str, set[int]] = defaultdict(set)
        for position, step in enumerate(program.steps):
            if step.chips == (chip,):
                positions[step.label].append(position)
                touched[step.label].update(step.reads, step.writes)
        needs = {}
        for label, variables in touched.items():
            indices, at = list(variables), np.array(positions[label])[:, None]
            is_live = (program.first_use[indices] <= at) & (at <= program.last_use[indices])
            sizes = [program.variables[index].bytes[tile] for index in indices]
            needs[label] = int((is_live @ np.array(sizes, np.int64)).max())
        label = max(needs, key=needs.__getitem__, default="")
        if needs.get(label, 0) + program.target.reserved_bytes <= program.target.bytes_per_tile:
            return ""
        return (
            f"{label} is too large for any one chip: it takes {needs[label]:,} B there by itself,"
            " unless tensor_parallel splits it over chips.\n"
        )
