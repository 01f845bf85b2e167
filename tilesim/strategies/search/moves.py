"""The moves that a search may make at a node or at a tensor."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout, blocked
from tilesim.lowering.op import ViewOp
from tilesim.lowering.planner import is_split_pinned
from tilesim.ops.windows.finished import OPERANDS, Finished
from tilesim.strategies.gains import Kind
from tilesim.strategies.search.editor import Editor, Move
from tilesim.strategies.search.wishes import consumers_of, wish_of

# A tensor on at most this share of the tiles may start on another tile.
MOVABLE_SHARE = 0.9
# A split along one axis is tried if it uses this share of the tiles.
LEAST_SPLIT_SHARE = 0.125
LEAST_STAKE = 0.0005  # a constant whose copies take less than this share of a run is left alone
MOST_LANDINGS = 4  # of the nearest consumers of a result
# A result may go to tiles that each get so many times as much of it, or else only few elements.
MOST_PILING, FEW_ELEMENTS = 8, 256
KEEPS = "keeps its copies of constants on the tiles between runs"

Twins = tuple[Node, ...]
Point = Twins | Tensor


def kind_of(node: Node) -> Hashable:
    """What twins have in common."""
    specs = tuple(tensor.spec for tensor in (*node.inputs, *node.outputs))
    options, pinned = node.context.options, node if is_split_pinned(node) else None
    return node.op, specs, options.partials, options.memory_proportion, pinned


def decision_points(editor: Editor) -> list[Point]:
    """Ops, free tensors and shared tensors, in the order of the schedule.

    Equal ops on equal shapes are one point: they share their code, and peak alike.
    """
    schedule = editor.placement.schedule
    twins: dict[Hashable, list[Node]] = {}
    points: dict[Hashable, None] = {}
    for node in schedule.nodes:
        if not isinstance(node.op, ViewOp) and all(t.size for t in (*node.inputs, *node.outputs)):
            key = kind_of(node)
            twins.setdefault(key, []).append(node)
            points.setdefault(key)
        for tensor in node.inputs:
            if tensor in editor.consumers or (tensor.size and len(schedule.consumers[tensor]) > 1):
                points.setdefault(tensor)
    points.update(dict.fromkeys(editor.consumers))
    return [key if isinstance(key, Tensor) else tuple(twins[key]) for key in points]


def moves_at(
    editor: Editor, point: Point, tile_loads: Ints | None, keeping: bool
) -> Iterator[Move]:
    """`tile_loads` is given when memory matters. Each move starts from the state of the moment."""
    tight = tile_loads is not None
    if isinstance(point, tuple):
        if keeping or tight:
            yield from _other_preloads(editor, point, tight)
        if keeping and not tight:
            yield from _other_options(editor, point, tight, keeping=True)
        if tight or not any(map(editor.placement.preloaded.get, point)):
            yield from _other_options(editor, point, tight, keeping=False)
        if not tight:
            yield from _other_landings(editor, point)
        return
    if point in editor.consumers:
        yield from _other_layouts(editor, point, tile_loads)
    consumers = editor.placement.schedule.consumers[point]
    # What writes to a tensor must get the tensor itself, and no copy.
    if len(consumers) > 1 and not any(node.has_side_effects for node, _ in consumers):
        yield from _shared_remaps(editor, point)


def _move_of(kind: Kind, nodes: Twins, text: str, **decisions: Any) -> Move:
    subjects = tuple(tensor for node in nodes for tensor in (*node.inputs, *node.outputs))
    others = f", like {len(nodes) - 1} more of its kind," if len(nodes) > 1 else ""
    return Move(kind, subjects, f"{nodes[0].label}{others} {text}", **decisions)


def _other_preloads(editor: Editor, nodes: Twins, tight: bool) -> Iterator[Move]:
    """Keep an op's copies of constants on the tiles, or stop keeping them."""
    placement = editor.placement
    changed = {}
    for node in nodes:
        copied = placement.lowered[node].fragment.copies.values()
        kept = frozenset() if tight else placement.constant_inputs(node).intersection(copied)
        if kept != placement.preloaded.get(node, frozenset()):
            changed[node] = kept
    if changed:
        text = "fetches its constants at each run" if tight else KEEPS
        yield _move_of(Kind.KEPT, tuple(changed), text, preloaded=changed)


def _other_options(editor: Editor, nodes: Twins, tight: bool, keeping: bool) -> Iterator[Move]:
    placement, first = editor.placement, nodes[0]
    layouts = [placement.placed[tensor].layout for tensor in first.inputs]
    kept = {node: placement.constant_inputs(node) if keeping else frozenset() for node in nodes}
    if (keeping and not kept[first]) or is_split_pinned(first):
        return
    site = placement.planner.site(first).changed(preloaded=kept[first], tight=tight)
    for option in dict.fromkeys([*first.op.options(site, layouts), None]):
        if any(option != placement.options.get(node) for node in nodes):
            text = f"uses {'its own first choice' if option is None else option}"
            kind, text = (Kind.KEPT, f"{text} and {KEEPS}") if keeping else (Kind.SPLIT, text)
            yield _move_of(kind, nodes, text, options=dict.fromkeys(nodes, option), preloaded=kept)


def _other_landings(editor: Editor, nodes: Twins) -> Iterator[Move]:
    """Twins whose results are wanted in the same layout move together."""
    placement = editor.placement
    wanted: dict[Hashable, dict[Node, Layout]] = {}
    takers: dict[Hashable, Node] = {}
    for node in nodes:
        if not node.op.can_land(placement.site(node)):
            continue
        result = node.outputs[0]
        for layout in _residual_layouts(editor, node):
            wanted.setdefault(layout.key, {})[node] = layout
            takers.setdefault(layout.key, node)
        for consumer in consumers_of(placement, result)[:MOST_LANDINGS]:
            wish = wish_of(placement, consumer) if editor.deliveries(consumer) else None
            if wish is not None and _is_worth_landing(wish, placement.made[result].layout):
                wanted.setdefault(wish.key, {})[node] = wish
                takers.setdefault(wish.key, consumer.node)
    for key, landings in wanted.items():
        text = f"delivers its result where {takers[key].label} wants it"
        yield _move_of(Kind.LANDING, tuple(landings), text, landings=landings)
    if landed := tuple(node for node in nodes if node in placement.landings):
        text = "leaves its result on the tiles of its own choice"
        yield _move_of(Kind.LANDING, landed, text, landings=dict.fromkeys(landed))


def _is_worth_landing(wish: Layout, present: Layout) -> bool:
    """A few tiles would take long to add up all the partials, and that is slow to price too."""
    most = max(MOST_PILING * present.tile_elements.max(), FEW_ELEMENTS)
    return wish.key != present.key and bool(wish.tile_elements.max() <= most)


def _residual_layouts(editor: Editor, node: Node) -> Iterator[Layout]:
    """Where the tensors lie that a finished product copies to add to its sums."""
    placement = editor.placement
    copied = placement.lowered[node].fragment.copies.values()
    for index, tensor in enumerate(node.inputs if isinstance(node.op, Finished) else ()):
        layout, is_added = (
            placement.placed[tensor].layout,
            index not in OPERANDS and index in copied,
        )
        if is_added and tensor.shape == node.outputs[0].shape and not layout.is_broadcast:
            yield layout.packed()


def _other_layouts(editor: Editor, tensor: Tensor, tile_loads: Ints | None) -> Iterator[Move]:
    placement = editor.placement
    is_constant = tensor in placement.schedule.graph.constants
    if is_constant and tile_loads is None:
        at_stake = sum(map(editor.copy_cycles, editor.consumers[tensor]))
        if at_stake <= LEAST_STAKE * editor.cycles:
            return
    seen = {placement.layouts[tensor].key}

    def move(layout: Layout | None, text: str) -> Iterator[Move]:
        if layout is not None and layout.key not in seen:
            seen.add(layout.key)
            yield Move(Kind.LAYOUT, (tensor,), f"{tensor.name!r} {text}", layouts={tensor: layout})

    for consumer in editor.consumers[tensor]:
        yield from move(wish_of(placement, consumer), f"lies as {consumer.node.label} wants it")
    if tensor.producer is not None:
        source = placement.placed[tensor.producer.inputs[0]].layout
        if source.shape == tensor.shape and not source.is_broadcast:
            yield from move(source.packed(), "stays where its op's input lies")
    layout = placement.layouts[tensor]
    used = np.flatnonzero(layout.tile_elements)
    if (width := used[-1] - used[0] + 1) <= MOVABLE_SHARE * layout.tiles:
        # The run of tiles with the least on them, or with the least to do for the consumer.
        if tile_loads is None:
            loads = _busy_tiles(editor, tensor)
        else:
            loads = tile_loads - layout.tile_elements * tensor.dtype.itemsize
        sums = np.cumsum(np.concatenate([[0], loads, loads[: width - 1]]))
        start = int((sums[width:] - sums[:-width]).argmin())
        yield from move(layout.rotated(start - used[0]), f"starts on tile {start}")
    if is_constant and tile_loads is None and width > MOVABLE_SHARE * layout.tiles:
        return  # it is spread already, and the linear mapping would be slow to price
    yield from move(placement.planner.site_for().linear(tensor.spec), "is mapped linearly")
    if is_constant or tensor.ndim < 2:
        return
    for axis in range(tensor.ndim):
        parts = min(tensor.shape[axis], layout.tiles)
        if parts >= LEAST_SPLIT_SHARE * layout.tiles:
            splits = [parts if each == axis else 1 for each in range(tensor.ndim)]
            yield from move(
                blocked(tensor.shape, splits).on(layout.tiles), f"is split along axis {axis}"
            )


def _busy_tiles(editor: Editor, tensor: Tensor) -> Ints:
    busy = np.zeros(editor.placement.planner.target.tiles, np.int64)
    for consumer in editor.consumers[tensor]:
        busy += editor.placement.made[consumer.node.outputs[0]].layout.tile_elements
    return busy


def _shared_remaps(editor: Editor, tensor: Tensor) -> Iterator[Move]:
    """Worth trying unless it would only replace the one copy that a consumer makes anyway."""
    placement = editor.placement
    present = placement.remaps.get(tensor)
    if present is not None:
        yield Move(Kind.REMAP, (tensor,), f"{tensor.name!r} is not remapped", remaps={tensor: None})
    copying = [
        consumer
        for consumer in consumers_of(placement, tensor)
        if consumer.is_direct and editor.deliveries(consumer)
    ]
    if len(copying) < 2 and all(map(editor.is_copied, copying)):
        return
    seen = {placement.placed[tensor].layout.key}
    for consumer in copying:
        wish = wish_of(placement, consumer)
        if wish is not None and wish.key not in seen:
            seen.add(wish.key)
            text = f"{tensor.name!r} is remapped once for all its consumers"
            text += f", as {consumer.node.label} wants it"
            yield Move(Kind.REMAP, (tensor,), text, remaps={tensor: wish})
