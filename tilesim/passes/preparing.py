"""The passes that `compile` makes, in their order."""

from __future__ import annotations

from tilesim.graph.graph import Graph
from tilesim.lowering.op import Op
from tilesim.options import Options
from tilesim.passes.closing import close
from tilesim.passes.expanding import expand_composites
from tilesim.passes.folding import fold_constants
from tilesim.passes.halving import halve
from tilesim.passes.rewriting import Rewritten


def prepare(graph: Graph, options: Options) -> Rewritten:
    result = Rewritten.unchanged(graph)
    if options.precision == "half":
        result = expand_composites(graph, options.partials, _has_no_half_form).then(halve)
    result = result.then(lambda each: expand_composites(each, options.partials))
    return result.then(fold_constants).then(lambda each: close(each, options.micro_batches))


def _has_no_half_form(op: Op) -> bool:
    return op.in_half() is None
