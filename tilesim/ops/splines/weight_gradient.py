"""The gradient of spline weighting's weight: each edge adds to the kernels that it picked."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.base.dtypes import FLOAT, HALF, INT32
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.kernels import splines
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op
from tilesim.lowering.site import Site
from tilesim.ops import partials
from tilesim.ops.estimates import Estimates, Room
from tilesim.ops.grid import Axis, Grid, Splits
from tilesim.program.variables import Value

# For one product of a basis value and two features, in this op and in the forward one.
TERM_CYCLES = {HALF: 15.0, FLOAT: 30.0}


@dataclass(frozen=True)
class SplineWeightGradient(Op):
    """It takes what the weighting took, with the gradient of its output in the weight's place."""

    kernels: int

    def infer(self, x: Tensor, grad: Tensor, basis: Tensor, index: Tensor) -> Spec:
        return Spec((self.kernels, x.shape[1], grad.shape[1]), x.dtype)

    def lower(self, b: Builder, x: Value, grad: Value, basis: Value, index: Value) -> Value:
        spec, terms = b.site.outputs[0], basis.shape[1]
        if not index.layout.elements:
            return b.filled(b.site.linear(spec), spec.dtype, 0)
        grid = _fastest_grid(b.site)
        local = [
            b.fetch(value, grid.blocks(value.shape, ("e", columns)))
            for value, columns in ((x, "i"), (grad, "n"), (basis, None), (index, None))
        ]

        def work(sums: Value) -> None:
            # Any of an edge's terms may fall to this tile's kernels, so all are priced.
            products = terms * grid.length("e") * grid.length("i") * grid.length("n")
            clearing = vertex_costs.ceil_div(sums.layout.tile_elements, 2)
            cycles = TERM_CYCLES[spec.dtype] * products + clearing
            first, count = grid.span("k")
            sizes = grid.params(
                grid.span("i")[1], grid.span("n")[1], terms, first, first + count, self.kernels
            )
            rule = f"an index must be in [0, {self.kernels})"
            b.compute(splines.spline_weight_gradient, local, [sums], cycles, sizes, {3: rule})

        return partials.summed(b, grid.blocks(spec.shape, "kin"), FLOAT, spec.dtype, work)


def _fastest_grid(site: Site) -> Grid:
    """Over kernels, input channels, output channels and edges."""
    target, (shape, dtype) = site.target, site.outputs[0]
    edges, terms = site.inputs[2].shape
    grain = vertex_costs.vector_width(dtype)
    axes = Axis(shape[0]), Axis(shape[1], grain), Axis(shape[2], grain), Axis(edges)
    splits = Splits(dict(zip("kine", axes)), target.tiles)
    k, i, n, e = splits.block.values()
    received = e * ((i + n + terms) * dtype.itemsize + terms * INT32.itemsize)
    fetching = received / target.exchange_bytes_per_cycle
    summing, exchange = partials.estimate(target, FLOAT, k * i * n, splits.parts["e"])
    cycles = fetching + TERM_CYCLES[dtype] * e * terms * i * n + summing
    memory = received + 2 * k * i * n * FLOAT.itemsize
    return splits.grid(Estimates(cycles, fetching + exchange, memory, Room.at(site)).best())
