"""The move that lays out a graph's nodes and edges by a partition."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.layouts.partitions import partition
from tilesim.ops.indexing.constant_indices import ConstantRows
from tilesim.ops.indexing.row_copies import RowCopies
from tilesim.ops.indexing.table_op import DATA, INDEX
from tilesim.strategies.gains import Kind
from tilesim.strategies.message_graphs import MessageGraph, Sides
from tilesim.strategies.search.editor import Editor, Move


def partition_moves(editor: Editor, graph: MessageGraph) -> Iterator[Move]:
    """With the free tensors that the ops take, and without, since other ops may want them too."""
    tiles = editor.placement.planner.target.tiles
    site = editor.placement.planner.site_for()
    node_tiles = site.once(_node_tiles, graph.nodes, graph.sources, graph.targets, tiles)
    wishes = graph.layouts(node_tiles, tiles)
    landings = {node: sides.result for node, sides in wishes.items()}
    text = _described(graph, node_tiles, tiles)
    subjects = tuple(tensor for node in landings for tensor in (*node.inputs, *node.outputs))
    options = dict.fromkeys(landings, RowCopies())
    move = Move(Kind.PARTITION, subjects, text, options=options, landings=landings)
    if layouts := _free_layouts(editor, wishes):
        yield replace(move, subjects=(*subjects, *layouts), layouts=layouts)
    yield move


def _node_tiles(nodes: int, sources: ConstantRows, targets: ConstantRows, tiles: int) -> Ints:
    return partition(nodes, sources.rows, targets.rows, tiles)


def _free_layouts(editor: Editor, wishes: Mapping[Node, Sides]) -> dict[Tensor, Layout]:
    """A scatter's table lies like its result."""
    planner, layouts = editor.placement.planner, {}
    for tensor, consumers in editor.consumers.items():
        for consumer in consumers:
            if consumer.node in wishes and consumer.index != INDEX and tensor not in layouts:
                sides = wishes[consumer.node]
                layout = sides.data if consumer.index == DATA else sides.result
                for between, index in reversed(consumer.path):
                    layout = between.op.unwind(index, layout, planner.site(between))
                if layout.elements == tensor.size:
                    layouts[tensor] = layout.packed()
    return layouts


def _described(graph: MessageGraph, node_tiles: Ints, tiles: int) -> str:
    edge_tiles = graph.edge_tiles(node_tiles)[len(graph.targets.rows)]
    cut = np.count_nonzero(node_tiles[graph.sources.rows] != node_tiles[graph.targets.rows])
    nodes, edges = (
        np.bincount(each).max() * tiles / len(each) for each in (node_tiles, edge_tiles)
    )
    return (
        f"a graph of {graph.nodes:,} nodes is partitioned, with a cut of {cut:,} of"
        f" {len(edge_tiles):,} edges ({cut / len(edge_tiles):.0%}) and a balance of {nodes:.2f} for"
        f" nodes and {edges:.2f} for edges (the fullest tile over the mean)"
    )
