"""The passes that `compile` makes, in their order."""

from __future__ import annotations

from collections.abc import Mapping

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.lowering.op import Op
from tilesim.lowering.planner import Planner
from tilesim.options import Options
from tilesim.passes.closing import close
from tilesim.passes.crossing import cross
from tilesim.passes.expanding import expand_composites
from tilesim.passes.folding import fold_constants
from tilesim.passes.halving import halve
from tilesim.passes.joining import join_alignments
from tilesim.passes.locating import locate
from tilesim.passes.recomputing import recompute
from tilesim.passes.rewriting import Rewritten


def prepare(graph: Graph, planner: Planner, chips: Mapping[Node, int] = {}) -> Rewritten:
    """`chips` is the split, for a graph whose user has placed no op."""
    options, has_links = planner.options, planner.target.chips > 1
    result = locate(graph, chips) if has_links else Rewritten.unchanged(graph)
    if graph.recomputes:
        result = result.then(lambda each: recompute(each, options.micro_batches is not None))
    result = result.then(lambda each: in_plain_ops(each, options))
    return result.then(lambda each: cross(each, planner)) if has_links else result


def in_plain_ops(graph: Graph, options: Options) -> Rewritten:
    """With no composite, nothing left to fold, and its states' updates as nodes."""
    result = Rewritten.unchanged(graph)
    if options.precision == "half":
        result = expand_composites(graph, options.partials, _has_no_half_form).then(halve)
    result = result.then(join_alignments)
    result = result.then(lambda each: expand_composites(each, options.partials))
    return result.then(fold_constants).then(lambda each: close(each, options.micro_batches))


def _has_no_half_form(op: Op) -> bool:
    return op.in_half() is None
