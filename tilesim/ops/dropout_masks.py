"""Seeded dropout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import INT32, INT64
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.base.members import Ring, Share, by_rank
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import prices, vertex_costs
from tilesim.hardware.footprints import FIELD_BYTES, Footprint
from tilesim.kernels import dropout as vertices
from tilesim.layouts import Layout, table
from tilesim.layouts.loops import walk
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.program.variables import Params, Value

COUNTER = "dropout/step"
LARGEST_SEED = 2**63 - 1
FIRST_DEFAULT_SEED = 2**62  # far from the seeds that people choose


@dataclass(frozen=True)
class Dropout(Op):
    rate: float
    seed: int

    def infer(self, x: Tensor, step: Tensor, *first: Tensor) -> Spec:
        require_float(self.name, x=x)
        if step.spec != ((), INT32):
            raise Error(
                f"dropout: step {step.name!r} is {step.dtype} of shape {step.shape};"
                " it must be an int32 scalar"
            )
        return x.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=index == 0)

    def flat_indices(self, shape: Shape) -> Layout:
        return Layout(shape, table.whole(shape), 1)

    def lower(self, b: Builder, x: Value, *numbers: Value) -> Value:
        layout = b.site.linear(b.site.outputs[0]) if x.layout.is_broadcast else x.layout
        out = b.allocate(layout, x.dtype, follows=x)
        local = b.fetch(x, out.layout)

        def params() -> Params:
            loops = walk(out.layout.rows, [self.flat_indices(x.shape)])
            header = self.seed, int(self.rate * 2**vertices.RATE_BITS)
            return Params.ragged(loops.records, loops.tile_starts(b.target.tiles), header)

        loop = prices.LOOPS["dropout"].of(x.dtype)
        cycles = vertex_costs.elementwise(b.target, loop, 1, out.layout.tile_elements)
        footprint = Footprint(state=vertices.HEADER * FIELD_BYTES)
        operands = [local, *(b.everywhere(each, out) for each in numbers)]
        vertex = vertices.dropout if len(numbers) == 1 else vertices.dropout_from
        b.compute(vertex, operands, [out], cycles, params, footprint=footprint)
        b.may_overwrite([local])
        return out

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        """The mask is drawn again, and so takes no memory in between."""
        return self(grad, node.inputs[1])


@dataclass(frozen=True)
class MemberDropout(Dropout):
    """On one member's part of a tensor. A third input is the flat index of its first element."""

    whole: Shape
    share: Share | None = None

    @property
    def name(self) -> str:
        return "dropout"

    def flat_indices(self, shape: Shape) -> Layout:
        indices, share = super().flat_indices(self.whole), self.share
        if share is None:
            return indices
        period = min(share.period, self.whole[share.axis])
        rounds = indices.reshape(share.with_axes(self.whole, share.rounds(self.whole), period))
        return rounds.slice([*[slice(None)] * (share.axis + 1), slice(share.block)]).reshape(shape)

    def at_rank(self, inputs: Sequence[Tensor], ring: Ring, stride: int) -> Tensor:
        """Each member's elements come `stride` after those of the member before it."""
        x, step, *earlier = inputs
        firsts = by_rank(np.arange(ring.size, dtype=INT64) * stride, ring)
        first = x.graph.hold(x.graph.fresh_name("first element"), Spec((), INT64), firsts)
        return self(x, step, first + earlier[0] if earlier else first)


def dropout(x: Tensor, rate: float = 0.5, seed: int | None = None, step: Any = None) -> Tensor:
    """Each element is 0 with probability `rate`, and else is divided by `1 - rate`.

    The mask depends only on `seed`, `step` and the element's flat index. By default each dropout
    of a graph has a seed of its own, and `step` is a state that counts runs and micro-batches.
    """
    graph = tensor("dropout", x).graph
    require_float("dropout", x=x)
    rate = limits.real(rate, "dropout: the rate")
    if not 0 <= rate < 1:
        raise Error(f"dropout: the rate must be at least 0 and below 1, found {rate}")
    if seed is None:
        seed = FIRST_DEFAULT_SEED + sum(isinstance(node.op, Dropout) for node in graph.nodes)
    op = Dropout(rate, limits.integer(seed, "dropout: the seed", 0, LARGEST_SEED))
    if not rate:
        return x
    return op(x, run_counter(graph) if step is None else as_tensor(graph, "dropout", step, INT32))


def run_counter(graph: Graph) -> Tensor:
    """All dropouts and draws of a graph share it."""
    for state in graph.states:
        if state.name == COUNTER:
            return state
    counter = graph.state(COUNTER, np.int32(0))
    graph.update(counter, counter + 1)
    return counter
