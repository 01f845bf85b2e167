"""Give every variable an address on every tile, using freed addresses again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilesim.dtypes import Array, Ints
from tilesim.hardware.target import Target
from tilesim.jit import jit
from tilesim.program.program import Copy, Preload, Program, Step, Variable, aligned


def allocate(
    target: Target,
    variables: Sequence[Variable],
    steps: Sequence[Step],
    constants: Sequence[tuple[Step, Array]],
    preloads: Sequence[tuple[Preload, Step]],
) -> Program:
    first_use = np.full(len(variables), len(steps))
    last_use = np.full(len(variables), -1)
    for index, step in enumerate(steps):
        for variable in step.touched():
            first_use[variable] = min(first_use[variable], index)
            last_use[variable] = index

    code = np.full(target.tiles, target.reserved_bytes)
    for action in {step.action: None for step in steps}:
        if isinstance(action, Copy):
            code += action.total("code_bytes")
    code = aligned(code)

    addresses = np.zeros((len(variables), target.tiles), np.int64)
    top = code.copy()
    temporaries = []
    for index, each in enumerate(variables):
        if each.kind == "always_live":
            first_use[index], last_use[index] = 0, len(steps) - 1
            addresses[index] = top
            top += each.bytes
        elif last_use[index] >= 0:
            temporaries.append(index)
    if temporaries:
        # Of those born together the longest-lived goes lowest, which leaves fewer holes.
        order = np.array(sorted(temporaries, key=lambda v: (first_use[v], -last_use[v])))
        places = np.stack([variables[index].bytes for index in order], axis=1)
        live = np.empty((len(order), 3), np.int64)
        _first_fit(places, first_use[order], last_use[order], top, live)
        addresses[order] = places.T
    return Program(
        target, variables, steps, constants, preloads, first_use, last_use, addresses, code, top
    )


@jit
def _first_fit(places: Ints, born: Ints, dies: Ints, top: Ints, live: Ints) -> None:
    """Turn each size in `places[tile]` into an address, and raise `top` to the high-water mark.

    `live` holds (address, end, last use) in the order of addresses.
    """
    for tile in range(len(top)):
        floor, count = top[tile], 0
        for variable in range(len(born)):
            size = places[tile, variable]
            if size == 0:
                continue
            kept, address, position = 0, floor, -1
            for i in range(count):
                if live[i, 2] < born[variable]:
                    continue
                if position < 0:
                    if live[i, 0] - address >= size:
                        position = kept
                    else:
                        address = live[i, 1]
                live[kept, 0], live[kept, 1], live[kept, 2] = live[i, 0], live[i, 1], live[i, 2]
                kept += 1
            if position < 0:
                position = kept
            for i in range(kept, position, -1):
                live[i, 0], live[i, 1], live[i, 2] = live[i - 1, 0], live[i - 1, 1], live[i - 1, 2]
            live[position, 0], live[position, 1] = address, address + size
            live[position, 2] = dies[variable]
            count = kept + 1
            places[tile, variable] = address
            top[tile] = max(top[tile], address + size)
