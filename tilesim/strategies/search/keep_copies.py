"""Share out the free memory among kept copies of constants, as T10 (Liu et al., SOSP 2024) does.

Each op has a ladder of ways to keep its constants, from one home for each element to a copy on
every tile that needs it. All start at the top, and what loses the fewest cycles for each byte that
it frees is given up until the plan fits. Equal ops climb one by one.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.display.text import counted
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.builder import variable_bytes
from tilesim.lowering.planner import is_split_pinned
from tilesim.strategies.gains import Kind
from tilesim.strategies.search.editor import Editor, Move
from tilesim.strategies.search.ledger import Ledger
from tilesim.strategies.search.moves import Twins, decision_points


class Rung(NamedTuple):
    """For one op, against its present state."""

    bytes: float  # on its fullest tile
    saved: float  # cycles
    option: Hashable
    kept: frozenset[int]


class Step(NamedTuple):
    worth: float  # the cycles saved for each byte, over the rung below
    node: Node
    rung: Rung


class Keeper:
    def __init__(self, editor: Editor, real_bytes: int) -> None:
        self._editor, self._start = editor, editor.mark()
        placement = editor.placement
        self._ledger = Ledger(placement)
        self._gaps = max(real_bytes - int(self._ledger.loads()[0].max()), 0)
        placement.drops_homes = True
        self._ledger = Ledger(placement)
        self._steps: dict[int, list[Step]] = defaultdict(list)  # by chip, the worthiest first
        groups = [point for point in decision_points(editor) if isinstance(point, tuple)]
        for done, twins in enumerate(groups):
            progress.report("Pricing kept copies", done, len(groups))
            twins = tuple(filter(placement.constant_inputs, twins))
            for worth, rung in _ladder(list(self._rungs(twins))) if twins else ():
                for node in twins:
                    self._steps[placement.chip_of(node)].append(Step(worth, node, rung))
        for steps in self._steps.values():
            steps.sort(key=lambda step: -step.worth)

    def fill(self, limit: float) -> Move:
        """Take the most steps with which each tile should stay within the limit."""
        self._ledger.update(self._editor.undo(self._start))
        taken: list[Step] = []
        for chip, steps in self._steps.items():
            # A step that is out of reach, perhaps for its temporaries, leaves room for lesser ones.
            for _, run in itertools.groupby(steps, lambda step: id(step.rung)):
                taken += self._fitting(list(run), chip, limit - self._gaps)
        return _move(taken, self._editor)

    def _fitting(self, steps: Sequence[Step], chip: int, limit: float) -> Sequence[Step]:
        """Take as many as bisection finds room for."""
        editor, fitting, too_many, count = self._editor, 0, len(steps) + 1, len(steps)
        while count > fitting:
            mark, work = editor.mark(), editor.work
            changed = self._make(_move(steps[fitting:count], editor))
            self._ledger.update(changed or ())
            if editor.work < work and self._ledger.fullest(chip) <= limit:
                fitting = count
            else:
                self._ledger.update(editor.undo(mark))
                too_many = count
            count = (fitting + too_many) // 2
        return steps[:fitting]

    def _make(self, move: Move) -> list[Node | Tensor] | None:
        mark = self._editor.mark()
        try:
            return self._editor.apply(move)
        except Error:  # an op refuses it
            self._editor.undo(mark)
            return None

    def _rungs(self, twins: Twins) -> Iterator[Rung]:
        editor, placement, first = self._editor, self._editor.placement, twins[0]
        constants, present = placement.constant_inputs(first), placement.options.get(first)
        largest = max(constants, key=lambda index: first.inputs[index].size)
        ways = [(present, constants), (present, constants - {largest})]
        if not is_split_pinned(first):
            site = placement.site(first).changed(preloaded=constants)
            lying = [placement.placed[tensor].layout for tensor in first.inputs]
            ways += [(option, constants) for option in first.op.options(site, lying)]
        work, held = editor.work, self._held(first)
        for option, kept in dict.fromkeys(each for each in ways if each[1]):
            mark = editor.mark()
            steps = [Step(0, node, Rung(0, 0, option, kept)) for node in twins]
            if self._make(_move(steps, editor)) is not None:
                saved = (work - editor.work) / len(twins)
                yield Rung(max(self._held(first) - held, 0), saved, option, kept)
            editor.undo(mark)

    def _held(self, node: Node) -> int:
        """What a node's constants and their kept copies take on a tile."""
        placement, (fragment, homes) = self._editor.placement, self._editor.placement.lowered[node]
        held = np.zeros(placement.planner.target.tiles, np.int64) + fragment.preloaded_bytes
        for slot, (maker, _) in enumerate(homes[: fragment.borrowed]):
            if not isinstance(maker, Tensor) or maker not in maker.graph.constants:
                continue
            is_read = slot in fragment.lifetimes or len(placement.schedule.consumers[maker]) > 1
            if is_read or not placement.may_lose_home(maker):
                held += variable_bytes(placement.streamed[maker].layout, maker.dtype.itemsize)
        return int(held.max())


def _ladder(rungs: Sequence[Rung]) -> Iterator[tuple[float, Rung]]:
    """Those on the upper hull of saving against bytes, each with its worth over the one before."""
    last = Rung(-1, 0, None, frozenset())
    while better := [x for x in rungs if x.saved > last.saved and x.bytes > last.bytes]:
        slopes = [(x.saved - last.saved) / (x.bytes - last.bytes) for x in better]
        last = better[int(np.argmax(slopes))]
        yield max(slopes), last


def _move(steps: Sequence[Step], editor: Editor) -> Move:
    """A node's later step replaces its earlier one."""
    rungs, constants = {step.node: step.rung for step in steps}, editor.placement.constant_inputs
    kept = {node: rung.kept & constants(node) for node, rung in rungs.items()}
    subjects = itertools.chain(*((*node.inputs, *node.outputs) for node in rungs))
    text = f"{counted(len(rungs), 'op keeps', 'ops keep')} copies of constants between runs"
    options = {node: rung.option for node, rung in rungs.items()}
    return Move(Kind.KEPT, tuple(subjects), text, options=options, preloaded=kept)
