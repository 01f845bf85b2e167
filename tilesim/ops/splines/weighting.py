"""Spline weighting: each edge's features through the kernels that its basis picks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, INT32
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.lowering.op import graph_of
from tilesim.lowering.site import Site
from tilesim.ops.estimates import Estimates, Room, received_bytes
from tilesim.ops.grid import Splits
from tilesim.ops.operands import as_tensor, require_float, require_rank
from tilesim.ops.splines.op import WeightingOp
from tilesim.ops.splines.splits import Weighting, WeightSplit
from tilesim.ops.splines.weight_gradient import SplineWeightGradient
from tilesim.ops.views.axes import broadcast_to, reshape, transpose
from tilesim.ops.views.remap import remap

NAME = "spline_weighting"
# What its temporaries may fill of a tile before its weights are split.
TILE_SHARE = 0.75


@dataclass(frozen=True)
class SplineWeighting(WeightingOp):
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

    def sizes(self, site: Site) -> Weighting:
        (kernels, inputs, outputs), dtype = site.inputs[1]
        edges, terms = site.inputs[2].shape
        return Weighting(kernels, inputs, outputs, edges, terms, dtype, of_weights=False)

    def first_choice(self, site: Site) -> WeightSplit:
        """PopLibs never splits the weights, and heeds no memory proportion."""
        room = replace(Room.at(site), proportion=TILE_SHARE)
        return site.once(_least_split, self.sizes(site), room) or super().first_choice(site)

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


def _least_split(work: Weighting, room: Room) -> WeightSplit | None:
    """By output channel before by kernel, which keeps the sums' order. None if neither will do."""
    axes = work.axes(passes=1)
    splits = Splits({"k": axes["k"], "n": axes["n"]}, room.target.tiles)
    bands = len(work.linear_bands(room.target.tiles)) - 1
    edges = vertex_costs.ceil_div(work.edges, np.minimum(room.target.tiles // splits.used, bands))
    (k, n), is_summed = splits.block.values(), splits.parts["k"] > 1
    memory = received_bytes(work.dtype, k * work.inputs * n, work.outputs)
    memory += work.edge_bytes({"e": edges, "i": work.inputs})
    memory += edges * n * (work.dtype.itemsize + 2 * FLOAT.itemsize * is_summed)
    if room.is_worth_saving and memory.min() > room.bytes():
        return None
    ranks = np.arange(len(memory))
    kernels, columns = splits.way(Estimates(ranks, ranks, memory, room).best())
    return WeightSplit(kernels, columns)


def spline_weighting(x: Any, weight: Any, basis: Any, index: Any) -> Tensor:
    """out[e, o] = sum over s, i of basis[e, s] * x[e, i] * weight[index[e, s], i, o]."""
    graph = graph_of(NAME, x, weight, basis, index)
    dtype = next((each.dtype for each in (x, weight, basis) if isinstance(each, Tensor)), None)
    floats = [as_tensor(graph, NAME, each, dtype) for each in (x, weight, basis)]
    return SplineWeighting()(*floats, as_tensor(graph, NAME, index, INT32))
