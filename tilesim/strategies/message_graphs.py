"""The graphs that a model's constant indices describe, and layouts for their nodes and edges.

A gather and a scatter on equally many rows, with equally many indices, are taken for the two ends
of a graph's edges.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tilesim.base.dtypes import Ints
from tilesim.graph.tensor import Node
from tilesim.layouts import Layout
from tilesim.layouts.rows import levelled, row_homes
from tilesim.ops.indexing.constant_indices import ConstantRows
from tilesim.ops.indexing.lookup import Lookup
from tilesim.ops.indexing.row_copies import SLACK, is_shuffled, on_tiles
from tilesim.ops.indexing.table_op import TableOp
from tilesim.strategies.placement import Placement


class Use(NamedTuple):
    node: Node
    lookup: Lookup
    known: ConstantRows


class Sides(NamedTuple):
    data: Layout
    result: Layout


class MessageGraph(NamedTuple):
    """`uses` has every op on so many rows, the scatters first, also those of other edges."""

    nodes: int
    sources: ConstantRows
    targets: ConstantRows
    uses: list[Use]

    def edge_tiles(self, node_tiles: Ints) -> dict[int, Ints]:
        """For each number of edges: the tile of each edge's target, unless that is too full."""
        used = int(node_tiles.max()) + 1
        targets = {use.lookup.all_entries: use.known for use in reversed(self.uses)}
        return {n: levelled(node_tiles[each.rows], used, SLACK) for n, each in targets.items()}

    def layouts(self, node_tiles: Ints, tiles: int) -> dict[Node, Sides]:
        edge_tiles, found = self.edge_tiles(node_tiles), {}
        for node, lookup, _ in self.uses:
            table = on_tiles(lookup.table, node_tiles, tiles)
            entries = on_tiles(lookup.entries, edge_tiles[lookup.all_entries], tiles)
            found[node] = Sides(table, entries) if lookup.gathers else Sides(entries, table)
        return found


def message_graphs(placement: Placement) -> Iterator[MessageGraph]:
    by_rows: dict[int, list[Use]] = defaultdict(list)
    for node in placement.schedule.nodes:
        site = placement.planner.site(node)
        if isinstance(node.op, TableOp) and isinstance(site.constants, ConstantRows):
            lookup = node.op.lookup_at(site)
            if lookup.width:
                by_rows[lookup.all_rows].append(Use(node, lookup, site.constants))
    for nodes, uses in by_rows.items():
        uses.sort(key=lambda use: (use.lookup.gathers, -use.lookup.all_entries))
        ends: dict[int, dict[ConstantRows, None]] = defaultdict(dict)
        for use in uses:
            ends[use.lookup.all_entries][use.known] = None
        if edges := max((count for count in ends if len(ends[count]) > 1), default=0):
            targets, sources, *_ = ends[edges]
            yield MessageGraph(nodes, sources, targets, uses)


def follow_given_partitions(placement: Placement) -> None:
    """Where a pin or a strategy has partitioned a graph's nodes, its ops deliver to that."""
    for graph in message_graphs(placement):
        for tensor, layout in placement.layouts.items():
            if tensor.size and tensor.shape[:1] == (graph.nodes,):
                matrix = layout.reshape((graph.nodes, tensor.size // graph.nodes))
                if is_shuffled(matrix):
                    sides = graph.layouts(row_homes(matrix)[0], layout.tiles)
                    placement.landings |= {node: each.result for node, each in sides.items()}
                    break
