"""The passes that `compile` makes, in their order."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from tilesim.base.members import Ring
from tilesim.base.options import Options
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.lowering.op import Op
from tilesim.lowering.planner import Planner
from tilesim.passes.align_residuals import join_alignments
from tilesim.passes.close_run import close
from tilesim.passes.cut_tied_heads import cut_tied_heads
from tilesim.passes.drop_unused_stacks import drop_unused_stacks
from tilesim.passes.expand_composites import expand_composites
from tilesim.passes.fold_constants import fold_constants
from tilesim.passes.halve import halve
from tilesim.passes.insert_rings import insert_rings
from tilesim.passes.insert_transfers import insert_transfers
from tilesim.passes.keep_float import keep_float
from tilesim.passes.locate_ops import locate
from tilesim.passes.master_weights import protect_updates
from tilesim.passes.merge_all_reduces import merge_all_reduces
from tilesim.passes.outline_stages import outline_stages
from tilesim.passes.recompute import recompute
from tilesim.passes.remap_pinned import remap_pinned
from tilesim.passes.replicate import replicate
from tilesim.passes.rewriter import Rewritten
from tilesim.passes.scale_loss import scale_loss
from tilesim.passes.sharing.share_ops import share_ops
from tilesim.passes.stack_states import stack_states
from tilesim.passes.stream_weights import stream_weights


def for_precision(graph: Graph, options: Options) -> Rewritten:
    """What comes before the ops get their chips, since it adds some."""
    if options.precision != "half":
        return Rewritten.unchanged(graph)
    return keep_float(graph, options.keep_float).then(scale_loss).then(protect_updates)


def prepare(graph: Graph, planner: Planner, chips: Mapping[Node, int] = {}) -> Rewritten:
    """`chips` is the split, for a graph whose user has placed no op."""
    options, has_links = planner.options, planner.target.chips > 1
    result = locate(graph, chips) if has_links else Rewritten.unchanged(graph)
    if graph.recomputes:
        result = result.then(lambda each: recompute(each, options.micro_batches is not None))
    result = result.then(lambda each: in_plain_ops(each, planner))
    for spread in (outline_stages, insert_transfers, insert_rings) if has_links else ():
        result = result.then(partial(spread, planner=planner))
    return result


def in_plain_ops(graph: Graph, planner: Planner) -> Rewritten:
    """With no composite, nothing left to fold, and its states' updates as nodes."""
    result, options = Rewritten.unchanged(graph), planner.options
    if options.precision == "half":
        result = expand_composites(graph, options.partials, _has_no_half_form).then(halve)
    result = result.then(join_alignments)
    result = result.then(lambda each: expand_composites(each, options.partials))
    result = result.then(drop_unused_stacks)
    result = result.then(fold_constants).then(lambda each: remap_pinned(each, planner.target.tiles))
    result = result.then(lambda each: _for_one_member(each, planner))
    result = result.then(lambda each: stack_states(each, options.micro_batches))
    return result.then(lambda each: close(each, options.micro_batches))


def _for_one_member(graph: Graph, planner: Planner) -> Rewritten:
    result, options, target = Rewritten.unchanged(graph), planner.options, planner.target
    if options.tensor_parallel > 1:
        result = share_ops(graph, options.tensor_parallel, target, planner.given_shares)
    if options.replicas not in (None, 1):
        ring = Ring(options.members // options.tensor_parallel, options.tensor_parallel)
        result = result.then(lambda each: replicate(each, ring))
    if options.members > 1:
        result = result.then(lambda each: merge_all_reduces(each, target))
    if options.weight_memory == "streaming":
        result = result.then(lambda each: stream_weights(each, planner))
    elif graph.cuts_tied_heads:
        result = result.then(lambda each: cut_tied_heads(each, target))
    return result


def _has_no_half_form(op: Op) -> bool:
    return op.in_half() is None
