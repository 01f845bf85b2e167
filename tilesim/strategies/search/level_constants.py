"""Move constants from the fuller tiles to the emptier ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.graph.tensor import Tensor
from tilesim.layouts import Layout, memory_order
from tilesim.layouts.shared_blocks import LEAST_SHARE_BYTES, by_tile
from tilesim.strategies.gains import Kind
from tilesim.strategies.search.editor import Editor, Move
from tilesim.strategies.search.ledger import Ledger

MOST_GROUPS = 6


def level(editor: Editor, most_slowing: float = math.inf) -> None:
    """Constants that lie alike move alike, so that their ops can still share code.

    A move may add at most the share `most_slowing` to the cycles.
    """
    placement = editor.placement
    groups: dict[Hashable, list[Tensor]] = defaultdict(list)
    for tensor in editor.consumers:
        if tensor in placement.schedule.graph.constants and tensor in placement.schedule.read:
            groups[placement.layouts[tensor].key, tensor.dtype, placement.chip_of(tensor)].append(
                tensor
            )
    largest = sorted(groups.values(), key=lambda group: -len(group) * group[0].size)
    ledger = Ledger(placement)
    for group in largest[:MOST_GROUPS]:
        loads, mark, cycles = ledger.loads()[1], editor.mark(), editor.cycles
        layout = _poured(placement.layouts[group[0]], loads, len(group), group[0].dtype.itemsize)
        move = Move(Kind.LEVELLING, tuple(group), "", layouts=dict.fromkeys(group, layout))
        ledger.update(editor.apply(move))
        is_slow = editor.cycles > (1 + most_slowing) * max(cycles, 1)
        if is_slow or ledger.loads()[1].max() >= loads.max():
            ledger.update(editor.undo(mark))
        placement.planner.forget_unused()


def _poured(layout: Layout, loads: Ints, copies: int, itemsize: int) -> Layout:
    """The same elements in the same order, filling the tiles to one level as water would."""
    others = loads / (copies * itemsize) - layout.tile_elements
    ascending = np.sort(others)
    levels = (layout.elements + np.cumsum(ascending)) / np.arange(1, len(others) + 1)
    grain = LEAST_SHARE_BYTES // itemsize
    grains = np.ceil(np.cumsum(np.maximum(levels.min() - others, 0)) / grain)
    ends = np.minimum(grains.astype(np.int64) * grain, layout.elements)
    ends[-1] = layout.elements
    rows = memory_order.deal(by_tile(layout.rows), ends, np.arange(layout.tiles))
    return Layout(layout.shape, rows, layout.tiles, dense=True)
