"""Every consumer's wish for a tensor, dead ends' too, carried back through the ops between."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Container
from dataclasses import dataclass

from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout, Region
from tilesim.layouts.shared_blocks import stored_once
from tilesim.layouts.unions import stacked
from tilesim.lowering.op import ViewOp
from tilesim.strategies.placement import Placement

MOST_CONSUMERS = 12
MOST_OPS_BETWEEN = 200


@dataclass(frozen=True, eq=False)
class Consumer:
    """Input `index` of `node`, which `tensor` reaches through the unwinding inputs of `path`."""

    tensor: Tensor
    node: Node
    index: int
    path: tuple[tuple[Node, int], ...]

    @property
    def is_direct(self) -> bool:
        return all(isinstance(node.op, ViewOp) for node, _ in self.path)


def consumers_of(
    placement: Placement, tensor: Tensor, among: Container[Node | None] | None = None
) -> list[Consumer]:
    """The nearest ones first."""
    found: list[Consumer] = []
    queue: deque[tuple[Tensor, tuple[tuple[Node, int], ...]]] = deque([(tensor, ())])
    seen = {tensor}
    while queue and len(found) < MOST_CONSUMERS and len(seen) < MOST_OPS_BETWEEN:
        current, path = queue.popleft()
        for node, index in placement.schedule.consumers[current]:
            role = placement.planner.roles(node)[index]
            is_wanted = among is None or node in among
            if is_wanted and role.reads and not isinstance(node.op, ViewOp):
                found.append(Consumer(tensor, node, index, path))
            if role.unwinds and node.outputs[0] not in seen and node.outputs[0].size:
                seen.add(node.outputs[0])
                queue.append((node.outputs[0], (*path, (node, index))))
    return found[:MOST_CONSUMERS]


def wish_of(placement: Placement, consumer: Consumer) -> Layout | None:
    """A layout for the whole tensor. What the consumer does not read stays where it is."""
    planner, node, tensor = placement.planner, consumer.node, consumer.tensor
    role = planner.roles(node)[consumer.index]
    known = {index: placement.placed[node.inputs[index]].layout for index in role.waits_on}
    wish = planner.wish(node, consumer.index, known, placement.options.get(node))
    if wish is None:
        wish = _as_demanded(placement, node, consumer.index)
    if wish is None:
        return None
    for between, index in reversed(consumer.path):
        wish = planner.unwound(between, index, wish)
    if wish.elements == tensor.size:
        return wish.packed()
    present = placement.placed[tensor].layout
    if not wish.elements or present.is_broadcast:
        return None
    covered = _covered(placement, consumer).boxes
    return planner.site_for().once(_completed, wish, present, covered)


def _completed(wish: Layout, present: Layout, covered: Layout) -> Layout:
    rest = Region.of(wish.shape) - Region(covered)
    return stacked([wish, present.within(rest.boxes)])[0]


def _covered(placement: Placement, consumer: Consumer) -> Region:
    region = Region.of(consumer.node.inputs[consumer.index].shape)
    for node, index in reversed(consumer.path):
        region = Region(placement.planner.unwound(node, index, region.boxes))
    return region


def _as_demanded(placement: Placement, node: Node, index: int) -> Layout | None:
    """How an op fetched an input, with each shared block stored once."""
    demand = placement.lowered[node].fragment.demands.get(index)
    if demand is None:
        return None
    return placement.planner.site_for().once(_divided, demand, node.inputs[index].dtype.itemsize)


def _divided(demand: Layout, itemsize: int) -> Layout | None:
    layout = stored_once(demand, itemsize)
    whole = layout.elements == math.prod(layout.shape)
    return layout if whole and len(layout.tree.pairs(layout.rows)) == len(layout.rows) else None
