"""The moves that a search may make at a node or at a tensor."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tilesim.dtypes import Ints
from tilesim.graph.graph import Node, Tensor
from tilesim.graph.op import ViewOp
from tilesim.layouts import Layout
from tilesim.strategies.editing import Editor, Move
from tilesim.strategies.wishes import consumers_of, wish_of

# A tensor on at most this share of the tiles is small, and may start anywhere.
SMALL_SHARE = 0.5


def decision_points(editor: Editor) -> list[Node | Tensor]:
    """Nodes, free tensors and shared tensors, in the order of the schedule."""
    schedule = editor.placement.schedule
    points: dict[Node | Tensor, None] = {}
    for node in schedule.nodes:
        if not isinstance(node.op, ViewOp) and all(t.size for t in (*node.inputs, *node.outputs)):
            points[node] = None
        for tensor in node.inputs:
            if tensor in editor.consumers or (tensor.size and len(schedule.consumers[tensor]) > 1):
                points.setdefault(tensor)
    return [*points, *(tensor for tensor in editor.consumers if tensor not in points)]


def moves_at(editor: Editor, point: Node | Tensor, tile_loads: Ints | None) -> Iterator[Move]:
    """`tile_loads` is given when memory matters."""
    if isinstance(point, Node):
        yield from _other_options(editor, point)
        return
    if point in editor.consumers:
        yield from _other_layouts(editor, point, tile_loads)
    if len(editor.placement.schedule.consumers[point]) > 1:
        yield from _shared_remaps(editor, point)


def _other_options(editor: Editor, node: Node) -> Iterator[Move]:
    placement = editor.placement
    layouts = [placement.placed[tensor].layout for tensor in node.inputs]
    present = placement.options.get(node)
    for option in dict.fromkeys([None, *node.op.options(placement.planner.site(node), layouts)]):
        if option != present:
            how = "its own first choice" if option is None else option
            yield Move(node.outputs[0], f"{node.label} uses {how}", options={node: option})


def _other_layouts(editor: Editor, tensor: Tensor, tile_loads: Ints | None) -> Iterator[Move]:
    placement = editor.placement
    seen = {placement.layouts[tensor].key}

    def move(layout: Layout | None, text: str) -> Iterator[Move]:
        if layout is not None and layout.key not in seen:
            seen.add(layout.key)
            yield Move(tensor, f"{tensor.name!r} {text}", layouts={tensor: layout})

    for consumer in editor.consumers[tensor]:
        yield from move(wish_of(placement, consumer), f"lies as {consumer.node.label} wants it")
    if tensor.producer is not None:
        source = placement.placed[tensor.producer.inputs[0]].layout
        if source.shape == tensor.shape and not source.is_broadcast:
            yield from move(source.packed(), "stays where its op's input lies")
    if (
        tile_loads is None
        and any(len(editor.followers.get(c.node, ())) for c in editor.consumers[tensor][:1])
        and len(editor.consumers[tensor]) == 1
    ):
        return
    yield from move(placement.planner.site_for().linear(tensor.spec), "is mapped linearly")
    layout = placement.layouts[tensor]
    used = np.flatnonzero(layout.tile_elements)
    if tile_loads is not None and (width := used[-1] - used[0] + 1) <= SMALL_SHARE * layout.tiles:
        # The start of the run of tiles with the least on them.
        sums = np.cumsum(np.concatenate([[0], tile_loads, tile_loads[: width - 1]]))
        start = int((sums[width:] - sums[:-width]).argmin())
        yield from move(layout.rotated(start - used[0]), f"starts on tile {start}")


def _shared_remaps(editor: Editor, tensor: Tensor) -> Iterator[Move]:
    """Worth trying only where several consumers each copy the tensor."""
    placement = editor.placement
    present = placement.remaps.get(tensor)
    if present is not None:
        yield Move(tensor, f"{tensor.name!r} is not remapped", remaps={tensor: None})
    copying = [
        consumer
        for consumer in consumers_of(placement, tensor)
        if consumer.is_direct
        and consumer.index in placement.lowered[consumer.node].fragment.copies.values()
    ]
    if len(copying) < 2:
        return
    seen = {placement.placed[tensor].layout.key}
    for consumer in copying:
        wish = wish_of(placement, consumer)
        if wish is not None and wish.key not in seen:
            seen.add(wish.key)
            text = f"{tensor.name!r} is remapped once for all its consumers, as {consumer.node.label} wants it"
            yield Move(tensor, text, remaps={tensor: wish})
