"""Give up a rule's plan as soon as it is sure to be too large or too slow."""

from __future__ import annotations

import math

from tilesim.graph.tensor import Node
from tilesim.lowering.fragment import Fragment
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.windows.op import WindowOp
from tilesim.program.actions import Compute
from tilesim.program.variables import Value
from tilesim.strategies.placement import Placement
from tilesim.strategies.rules import by_rule


class _OutOfBounds(Exception):
    pass


def rule_within(
    known: Placement, rule: str, most_bytes: float, most_cycles: float = math.inf
) -> Placement | None:
    """None if it is sure to exceed a bound. `most_bytes` is for the fullest tile.

    `known` is another rule's placement of the same schedule.
    """
    schedule, planner = known.schedule, known.planner
    target, constants = planner.target, schedule.read.intersection(schedule.graph.constants)
    # The constants, the code so far and one op's variables, were they spread evenly.
    room = (most_bytes - target.reserved_bytes) * target.all_tiles
    room -= sum(each.size * each.dtype.itemsize for each in constants)
    has_overlap = target.chips > 1 or planner.options.weight_memory != "tiles"
    sure: dict[Node, int] = {}
    cycles_left = math.inf
    if most_cycles < math.inf and not has_overlap:
        sure = {node: _sure_cycles(known, node) for node in schedule.executed}
        cycles_left = most_cycles - sum(sure.values())
    seen: set[Fragment] = set()

    def watch(node: Node, fragment: Fragment) -> None:
        nonlocal room, cycles_left
        if not fragment.actions or node.writes:  # a copy into a state may prove needless
            return
        cycles_left -= node.times * fragment.cycles - sure.get(node, 0)
        if cycles_left < 0:
            raise _OutOfBounds
        if fragment not in seen and room < math.inf:
            seen.add(fragment)
            room -= int(fragment.code_bytes.sum())
            if fragment.live_bytes[:-1].sum(axis=1).max(initial=0) > room:
                raise _OutOfBounds

    try:
        return by_rule.place(schedule, planner, rule, watch=watch)
    except _OutOfBounds:
        return None


def _sure_cycles(placement: Placement, node: Node) -> int:
    """What the op takes at least, under any rule."""
    fragment = placement.lowered[node].fragment
    if isinstance(node.op, Elementwise) and fragment.actions:
        return node.times * node.op.least_cycles(placement.site(node))
    if not isinstance(node.op, WindowOp):
        return 0
    # It has one split under all rules, which differ only in how it fetches its operands.
    cycles = 0
    for action, times in reversed(list(fragment.outline)):
        cycles += times * action.cost.cycles
        if isinstance(action, Compute) and action.macs:
            return node.times * (cycles + _least_fetching(placement, node, action))
    return 0


def _least_fetching(placement: Placement, node: Node, product: Compute) -> int:
    """An operand is stored once, so the rest of what the tiles need must reach them."""
    target, missing = product.target, 0
    for tensor, needed in zip(node.inputs, product.calls[0].inputs):
        if isinstance(needed, Value) and not placement.placed[tensor].layout.is_broadcast:
            missing += max(needed.layout.elements - tensor.size, 0) * tensor.dtype.itemsize
    rate = max(
        target.exchange_bytes_per_cycle,
        target.shared_exchange_bytes_per_cycle,
        target.copy_bytes_per_cycle,
    )
    return int(missing / (target.tiles * rate))
