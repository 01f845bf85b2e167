"""Give each op the fastest of its splits that the memory allows, in any number of passes.

A planner must guess at the free memory, and making a plan fit stops at the first splits that do.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.display.text import counted
from tilesim.graph.tensor import Node
from tilesim.lowering.planner import is_split_pinned
from tilesim.strategies.gains import Kind
from tilesim.strategies.search.editor import Editor, Move
from tilesim.strategies.search.ledger import Ledger
from tilesim.strategies.search.moves import Twins, decision_points

WORTH_TRYING = 0.95  # of an op's present cycles
OVERESTIMATE = 1.6  # an estimate counts copies of the operands that the op may do without


class Climber:
    def __init__(self, editor: Editor, real_bytes: int, tries: int) -> None:
        """`tries` are for each kind of op."""
        self._editor, self._start, self._tries = editor, editor.mark(), tries
        self._ledger = Ledger(editor.placement)
        self._gaps = max(real_bytes - int(self._ledger.loads()[0].max()), 0)
        points = decision_points(editor)
        self._groups = [x for x in points if isinstance(x, tuple) and not is_split_pinned(x[0])]

    def fill(self, limit: float) -> Move:
        self._ledger.update(self._editor.undo(self._start))
        options: dict[Node, Hashable] = {}
        for done, twins in enumerate(self._groups):
            progress.report("Trying faster splits", done, len(self._groups))
            options |= self._climbed(twins, limit - self._gaps)
        subjects = tuple(tensor for node in options for tensor in (*node.inputs, *node.outputs))
        text = f"{counted(len(options), 'op takes', 'ops take')} the fastest split with room for it"
        return Move(Kind.ROOM, subjects, text, options=options)

    def _climbed(self, twins: Twins, limit: float) -> dict[Node, Hashable]:
        """Take each option in turn that fits and is faster than the last."""
        placement, first, taken = self._editor.placement, twins[0], {}
        if not (fragment := placement.lowered[first].fragment).actions:
            return {}
        most = fragment.live_bytes.max() + limit - self._ledger.loads()[0][self._ledger.row(first)]
        ways = [
            way
            for way in first.op.frontier(placement.site(first))
            if way.bytes <= OVERESTIMATE * (most + np.max(fragment.preloaded_bytes))
            and way.cycles <= WORTH_TRYING * fragment.cycles
        ]
        for way in ways[:: math.ceil(len(ways) / self._tries) or 1]:
            if way.cycles > WORTH_TRYING * placement.lowered[first].fragment.cycles:
                break
            options = dict.fromkeys(twins, way.option)
            if self._gains(Move(Kind.ROOM, (), "", options=options), limit):
                taken = options
        return taken

    def _gains(self, move: Move, limit: float) -> bool:
        editor, mark, work = self._editor, self._editor.mark(), self._editor.work
        try:
            changed = editor.apply(move)
        except Error:  # an op refuses it
            changed = []
        if changed and editor.work < work:
            self._ledger.update(changed)
            if self._ledger.loads()[0].max() <= limit:
                return True
            self._ledger.update(editor.undo(mark))
        editor.undo(mark)
        return False
