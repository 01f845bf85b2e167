"""The gradient of spline weighting's weight: each edge adds to the kernels that it picked."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.site import Site
from tilesim.ops.splines.op import WeightingOp
from tilesim.ops.splines.splits import Weighting


@dataclass(frozen=True)
class SplineWeightGradient(WeightingOp):
    """It takes what the weighting took, with the gradient of its output in the weight's place."""

    kernels: int

    def infer(self, x: Tensor, grad: Tensor, basis: Tensor, index: Tensor) -> Spec:
        return Spec((self.kernels, x.shape[1], grad.shape[1]), x.dtype)

    def sizes(self, site: Site) -> Weighting:
        (kernels, inputs, outputs), dtype = site.outputs[0]
        edges, terms = site.inputs[2].shape
        return Weighting(kernels, inputs, outputs, edges, terms, dtype, of_weights=True)
