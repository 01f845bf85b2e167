"""The tiles that are set aside for streams, as a program's memory shows them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.hardware import footprints
from tilesim.hardware.copy_costs import MESSAGE_CODE_BYTES
from tilesim.program.actions import Stream, Streaming
from tilesim.program.program import Program
from tilesim.program.rows import SharedRows
from tilesim.program.variables import Variable, aligned


def with_io_tiles(program: Program) -> Program:
    """They are each chip's last tiles, and hold an equal share of each of its streams."""
    count, target = program.io_tiles, program.target
    if not count:
        return program
    rows = SharedRows()

    def widened(sizes: Ints, on_io_tiles: int = 0) -> Ints:
        return rows(np.pad(sizes, (0, count), constant_values=on_io_tiles))

    streams = [(x.action, x.purpose.chip) for x in program.steps if isinstance(x.action, Stream)]
    code = {part: np.zeros(target.chips, np.int64) for part in program.code}
    for stream, chip in streams:
        code["control_code"][chip] += 2 * footprints.EXCHANGE_CONTROL_BYTES
        partners = np.count_nonzero(stream.value.layout.tile_elements)
        code["exchange_code"][chip] += MESSAGE_CODE_BYTES * (1 + partners // count)
    own = np.sum(list(code.values()), axis=0)
    tops = aligned(target.reserved_bytes + own)
    code["stack"] = tops - own
    variables = [replace(each, bytes=widened(each.bytes)) for each in program.variables]
    addresses = [widened(each) for each in program.addresses]
    nothing = np.zeros(target.tiles, np.int64)

    def hold(name: str, size: int, chip: int) -> None:
        share = int(aligned(np.array(-(-size // count))))
        sizes = widened(nothing, share)
        variables.append(Variable(f"{name} on the IO tiles", sizes, "always_live", chip))
        addresses.append(widened(nothing, tops[chip]))
        tops[chip] += share

    for stream, chip in streams:
        hold(stream.name, stream.cost.host_bytes, chip)
    for chip in range(target.chips):
        own_steps = (x.action for x in program.steps if x.purpose.chip == chip)
        if size := max((x.prefetched for x in own_steps if isinstance(x, Streaming)), default=0):
            hold("the next weight", size, chip)

    def by_chip(sizes: Ints, on_io_tiles: Ints) -> Ints:
        chips = zip(sizes.reshape(target.chips, -1), on_io_tiles)
        return np.concatenate([widened(*each) for each in chips])

    added = len(variables) - len(program.variables)
    return replace(
        program,
        target=replace(target, tiles=target.tiles + count),
        variables=variables,
        addresses=addresses,
        first_use=np.pad(program.first_use, (0, added)),
        last_use=np.pad(program.last_use, (0, added), constant_values=len(program.steps) - 1),
        code={part: by_chip(sizes, code[part]) for part, sizes in program.code.items()},
        tile_bytes=by_chip(program.tile_bytes, tops),
    )
