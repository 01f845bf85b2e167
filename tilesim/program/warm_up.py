"""As a program, this puts into the JIT cache the loops that a first plan reaches last."""

from __future__ import annotations

import numpy as np

from tilesim.hardware.copy_costs import traffic
from tilesim.hardware.target import Target
from tilesim.layouts import table
from tilesim.layouts.loops import nest
from tilesim.layouts.overlap import restrict
from tilesim.layouts.shared_blocks import Groups
from tilesim.layouts.transfers import Transfer
from tilesim.program.free_lists import FreeLists
from tilesim.program.repack import repacked
from tilesim.program.tree import Extent
from tilesim.program.variables import Variable


def warm_up() -> None:
    rows, pairs, sizes = table.whole((1,)), np.zeros((1, 2), np.int64), np.ones(1, np.int64)
    alone = Groups(leader=sizes - 1, size=sizes, position=sizes - 1, rows=rows)
    traffic(Transfer(nest([rows, rows], pairs), alone), 4, Target.named("mk2", tiles=1), bins=1)
    free = FreeLists(sizes)
    free.give_back(free.take(sizes, sizes), sizes)
    repacked([[0]], [Variable("", sizes)], {0: Extent(0, 0)}, sizes)
    restrict(rows, rows, pairs)


if __name__ == "__main__":
    warm_up()
