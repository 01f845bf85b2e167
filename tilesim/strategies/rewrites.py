"""The passes that a search may choose, and a record of the changes that it had them make."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tilesim.base.errors import Error, unknown
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Tensor
from tilesim.passes import drop_guards, fold_scales, fuse_ops, merge_products
from tilesim.passes.changes import Change
from tilesim.passes.rewriter import Rewritten
from tilesim.strategies.gains import Kind


class Pass(NamedTuple):
    find: Callable[[Graph], list[Change]]
    apply: Callable[[Graph, Sequence[Change]], Rewritten]
    kind: Kind
    fate: str  # of a tensor that a change has replaced


# In the order in which they run.
PASSES = {
    "drop": Pass(
        drop_guards.find, drop_guards.apply, Kind.GUARDS, "is left out, as it is sure to equal"
    ),
    "fold": Pass(
        fold_scales.find, fold_scales.apply, Kind.SCALES, "has its factor in constants, and so is"
    ),
    "merge": Pass(
        merge_products.find,
        merge_products.apply,
        Kind.MERGING,
        "is part of a merged op, and lies as",
    ),
    "fuse": Pass(fuse_ops.find, fuse_ops.apply, Kind.FUSING, "is never stored, but worked out in"),
}


class Rewrites(NamedTuple):
    result: Rewritten
    made: Mapping[str, Sequence[Change]]  # by the name of the pass
    named: Mapping[str, Tensor]  # what stands for each tensor of each graph on the way

    @classmethod
    def none(cls, graph: Graph) -> Rewrites:
        return cls(Rewritten.unchanged(graph), {}, {})

    def then(self, name: str, is_chosen: Callable[[Change], bool]) -> Rewrites:
        changes = list(filter(is_chosen, PASSES[name].find(self.result.graph)))
        if not changes:
            return self
        step = PASSES[name].apply(self.result.graph, changes)
        earlier = {**self.named, **{tensor.name: tensor for tensor in step.tensors}}
        named = {key: step.tensors[x] for key, x in earlier.items() if x in step.tensors}
        return Rewrites(self.result.then(lambda _: step), {**self.made, name: changes}, named)

    def record(self) -> dict[str, list[list[str]]]:
        return {name: [each.names for each in changes] for name, changes in self.made.items()}

    def fates(self) -> dict[str, str]:
        """By the name of each tensor that a change has replaced, the last."""
        return {
            tensor: PASSES[name].fate
            for name, changes in self.record().items()
            for names in changes
            for tensor in names
        }


def replayed(graph: Graph, record: Mapping[str, Sequence[Sequence[str]]]) -> Rewrites:
    for name in record.keys() - PASSES.keys():
        raise unknown("rewrite", name, PASSES)
    rewrites = Rewrites.none(graph)
    for name in filter(record.__contains__, PASSES):
        wanted = set(map(tuple, record[name]))
        rewrites = rewrites.then(name, partial(_is_among, wanted))
        for names in wanted - set(map(tuple, rewrites.record().get(name, ()))):
            raise Error(
                f"its rewrite {name!r} of {', '.join(map(repr, names))} does not hold for this"
                " graph, whose constant numbers may have changed. Search again"
            )
    return rewrites


def _is_among(wanted: set[tuple[str, ...]], change: Change) -> bool:
    return tuple(change.names) in wanted
