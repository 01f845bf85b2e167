"""Seeded random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT32
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware import prices, vertex_costs
from tilesim.kernels import random_numbers
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op
from tilesim.ops.dropout_masks import FIRST_DEFAULT_SEED, LARGEST_SEED, run_counter
from tilesim.program.variables import Value


@dataclass(frozen=True)
class Draw(Op):
    """Standard normal numbers, or uniform ones between 0 and 1, in float32."""

    shape: Shape
    normal: bool
    seed: int
    stream: int  # tells apart the draws that share a seed

    def infer(self, step: Tensor) -> Spec:
        limits.integer(self.seed, "draw: the seed", 0, LARGEST_SEED)
        if step.spec != ((), INT32):
            raise Error(f"draw: step {step!r} must be an int32 scalar")
        return Spec(self.shape, FLOAT)

    def lower(self, b: Builder, step: Value) -> Value:
        out = b.allocate(b.site.linear(b.site.outputs[0]), FLOAT)
        counts = out.layout.tile_elements
        fields = self.seed, self.stream, int(self.normal), counts.cumsum() - counts
        params = np.stack(np.broadcast_arrays(*fields), 1)
        cycles = vertex_costs.elementwise(b.target, prices.LOOPS["dropout"].of(FLOAT), 1, counts)
        b.compute(random_numbers.draw, [b.everywhere(step, out)], [out], cycles, params)
        return out


def draw(graph: Graph, shape: Sequence[int], normal: bool, seed: int | None = None) -> Tensor:
    """They depend on the seed, on the graph's earlier draws, and on how many runs went before."""
    seed = FIRST_DEFAULT_SEED if seed is None else seed
    stream = sum(isinstance(node.op, Draw) and node.op.seed == seed for node in graph.nodes)
    return Draw(limits.checked_shape(shape), normal, seed, stream)(run_counter(graph))
