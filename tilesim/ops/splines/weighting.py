"""Spline weighting: each edge's features through the kernels that its basis picks."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tilesim.base.dtypes import FLOAT, INT32
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.kernels import splines
from tilesim.layouts import Layout
from tilesim.layouts.mappers import LEAST_BYTES, linear_ends
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, graph_of
from tilesim.lowering.site import Site
from tilesim.ops.estimates import Estimates, Room
from tilesim.ops.grid import Axis, Grid, Splits
from tilesim.ops.operands import as_tensor, require_float, require_rank
from tilesim.ops.partials import summed
from tilesim.ops.splines.weight_gradient import TERM_CYCLES, SplineWeightGradient
from tilesim.ops.views.axes import broadcast_to, reshape, transpose
from tilesim.ops.views.remap import remap
from tilesim.program.variables import Value

NAME = "spline_weighting"


class WeightSplit(NamedTuple):
    kernels: int
    columns: int

    def __str__(self) -> str:
        return f"a split of its weights by kernels {self.kernels} x output channels {self.columns}"


@dataclass(frozen=True)
class SplineWeighting(Op):
    def infer(self, x: Tensor, weight: Tensor, basis: Tensor, index: Tensor) -> Spec:
        require_rank(NAME, "x", x, "E, in")
        require_rank(NAME, "weight", weight, "K, in, out")
        require_rank(NAME, "basis", basis, "E, S")
        require_rank(NAME, "index", index, "E, S")
        for what, (role, one), (other_role, other), axis in (
            ("edges E", ("x", x), ("basis", basis), 0),
            ("edges E", ("x", x), ("index", index), 0),
            ("splines S", ("basis", basis), ("index", index), 1),
            ("input channels", ("x", x), ("weight", weight), 1),
        ):
            if one.shape[axis] != other.shape[axis]:
                raise Error(
                    f"{NAME}: {role} {one.name!r} {one.shape} and {other_role} {other.name!r}"
                    f" {other.shape} must agree on the number of {what}"
                )
        if index.dtype != INT32:
            raise Error(f"{NAME}: index {index.name!r} is {index.dtype}; it must be int32")
        if index.size and not weight.shape[0]:
            raise Error(f"{NAME}: weight {weight.name!r} has no kernels for index to pick")
        return Spec(
            (x.shape[0], weight.shape[2]), require_float(NAME, x=x, weight=weight, basis=basis)
        )

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        first, most = _split(site), min(site.outputs[0].shape[1], site.target.tiles)
        more = (first.columns * factor for factor in (2, 4, 8))
        return [
            WeightSplit(first.kernels, columns)
            for columns in more
            if first.kernels * columns <= most
        ]

    def lower(self, b: Builder, x: Value, weight: Value, basis: Value, index: Value) -> Value:
        (edges, outputs), dtype = spec = b.site.outputs[0]
        (kernels, inputs, _), terms = weight.shape, basis.shape[1]
        if not inputs or not terms:
            return b.filled(b.site.linear(spec), dtype, 0)
        split = b.site.option if isinstance(b.site.option, WeightSplit) else _split(b.site)
        if split != (1, 1):
            b.note(f"It uses {split}.")
        bands = b.target.tiles // (split.kernels * split.columns)
        ends = linear_ends(edges * outputs, bands, outputs, LEAST_BYTES // dtype.itemsize)
        cuts = {
            "k": Axis(kernels).edges(split.kernels),
            "n": Axis(outputs).edges(split.columns),
            "e": np.concatenate([[0], ends // outputs]),
        }
        grid = Grid(cuts, b.target.tiles)
        local = [
            b.fetch(
                value,
                grid.blocks(value.shape, ("k", None, "n") if value is weight else ("e", None)),
            )
            for value in (x, weight, basis, index)
        ]

        def work(out: Value) -> None:
            # Any of an edge's terms may fall to this tile's kernels, so all are priced.
            cycles = TERM_CYCLES[dtype] * inputs * terms * out.layout.tile_elements
            first, count = grid.span("k")
            sizes = grid.params(inputs, grid.span("n")[1], terms, first, first + count, kernels)
            rule = f"an index must be in [0, {kernels})"
            b.compute(splines.spline_weighting, local, [out], cycles, sizes, {3: rule})

        wide = FLOAT if split.kernels > 1 else dtype
        return summed(b, grid.blocks(spec.shape, "en"), wide, dtype, work)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        x, weight, basis, picks = node.inputs
        if index == 0:  # transposed once, and not on each of the tiles that receive it
            return self(grad, remap(transpose(weight, (0, 2, 1))), basis, picks)
        if index == 1:
            return SplineWeightGradient(weight.shape[0])(x, grad, basis, picks)
        # Each term becomes an edge of its own, with a basis value of 1.
        terms, inputs = basis.size, x.shape[1]
        repeated = reshape(broadcast_to(x[:, None], (*basis.shape, inputs)), (terms, inputs))
        ones = broadcast_to(as_tensor(x.graph, NAME, 1, x.dtype), (terms, 1))
        products = self(repeated, weight, ones, reshape(picks, (terms, 1)))
        return (reshape(products, (*basis.shape, weight.shape[2])) * grad[:, None]).sum(-1)


def _split(site: Site) -> WeightSplit:
    """No split if the whole weight fits. Else by output channel, which keeps the sums' order."""
    (edges, inputs), dtype = site.inputs[0]
    (kernels, _, outputs), terms = site.inputs[1].shape, site.inputs[2].shape[1]
    target = site.target
    splits = Splits({"k": Axis(kernels), "n": Axis(outputs)}, target.tiles)
    rows = vertex_costs.ceil_div(edges, target.tiles // splits.used)
    (k, n), is_summed = splits.block.values(), splits.parts["k"] > 1
    each_edge = (inputs + terms + n) * dtype.itemsize + 4 * terms + 8 * n * is_summed
    memory = k * inputs * n * dtype.itemsize + rows * each_edge
    # PopLibs never splits, so the ways rank as they are listed, and may fill the tile.
    ranks, room = np.arange(len(memory)), replace(Room.at(site), proportion=1.0)
    return WeightSplit(*splits.way(Estimates(ranks, ranks, memory, room).best()))


def spline_weighting(x: Any, weight: Any, basis: Any, index: Any) -> Tensor:
    """out[e, o] = sum over s, i of basis[e, s] * x[e, i] * weight[index[e, s], i, o]."""
    graph = graph_of(NAME, x, weight, basis, index)
    dtype = next((each.dtype for each in (x, weight, basis) if isinstance(each, Tensor)), None)
    floats = [as_tensor(graph, NAME, each, dtype) for each in (x, weight, basis)]
    return SplineWeighting()(*floats, as_tensor(graph, NAME, index, INT32))
