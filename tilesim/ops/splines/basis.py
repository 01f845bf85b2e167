"""The B-spline basis of a SplineCNN layer."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import INT32, INT64, UINT8, Ints
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import prices
from tilesim.kernels import splines
from tilesim.layouts import Layout, memory_order, table
from tilesim.layouts.shared_blocks import by_tile
from tilesim.layouts.table import COUNT, HOME, OFFSET, STRIDE, TILE
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, graph_of
from tilesim.ops.elementwise.comparisons import maximum, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.operands import as_tensor, require_float, require_rank, tensor
from tilesim.ops.splines.basis_gradient import SplineBasisGradient
from tilesim.program.variables import Params, Value

NAME = "spline_basis"
RULES = {
    0: "pseudo-coordinates must be in [0, 1]",
    1: "kernel sizes must be at least 1, with a product below 2^31",
    2: "is_open must be 0 or 1",
}


@dataclass(frozen=True)
class SplineBasis(Op):
    """Each output is worked out where the strategy puts it."""

    degree: int
    free_outputs = True

    def infer(self, pseudo: Tensor, kernel_size: Tensor, is_open: Tensor) -> list[Spec]:
        require_rank(NAME, "pseudo", pseudo, "E, D")
        edges, dims = pseudo.shape
        for role, each, dtype in (("kernel_size", kernel_size, INT32), ("is_open", is_open, UINT8)):
            if each.spec != ((dims,), dtype):
                raise Error(
                    f"{NAME}: {role} {each.name!r} is {each.dtype} of shape {each.shape};"
                    f" for pseudo {pseudo.shape} it must be {dtype} of shape ({dims},)"
                )
        if (sizes := pseudo.graph.constants.get(kernel_size)) is not None:
            _check_sizes(sizes)
        shape = edges, (self.degree + 1) ** dims
        return [Spec(shape, require_float(NAME, pseudo=pseudo)), Spec(shape, INT32)]

    def lower(
        self, b: Builder, pseudo: Value, kernel_size: Value, is_open: Value
    ) -> Sequence[Value]:
        outputs = [
            b.allocate(layout, spec.dtype) for layout, spec in zip(b.output_layouts, b.site.outputs)
        ]
        local: dict[Hashable, list[Value]] = {}
        with b.together():
            for out in outputs:
                rows = by_tile(out.layout.rows)
                if out.layout.key not in local:
                    local[out.layout.key] = [
                        b.fetch(pseudo, _edges_of(rows, pseudo.shape, b.target.tiles)),
                        b.everywhere(kernel_size, out),
                        b.everywhere(is_open, out),
                    ]
                vertex = splines.spline_basis(self.degree, out.dtype == INT32)
                cycles = prices.SPLINE_BASIS[pseudo.dtype].work(items=out.layout.tile_elements)
                params = functools.partial(_boxes, rows, b.target.tiles)
                b.compute(vertex, local[out.layout.key], [out], cycles, params, RULES)
        return outputs

    def gradients(
        self, node: Node, grads: Sequence[Tensor | None], indices: Sequence[int]
    ) -> Iterator[Tensor | None]:
        assert grads[0] is not None
        yield SplineBasisGradient(self.degree)(grads[0], *node.inputs)


def _check_sizes(sizes: Ints) -> None:
    if sizes.min(initial=1) < 1 or sizes.prod(dtype=float) >= 2**31:
        raise Error(f"{NAME}: kernel_size is {sizes.tolist()}, but {RULES[1]}")


def _edges_of(rows: Ints, shape: tuple[int, ...], tiles: int) -> Layout:
    """The whole rows of `pseudo` that each box of an output needs."""
    needed = rows[: None if shape[1] else 0].copy()
    needed[:, 1] = 0, shape[1], 1, 0
    table.set_strides(needed, (0, 1))
    return Layout(shape, memory_order.pack_in_place(needed), tiles, dense=True)


def _boxes(rows: Ints, tiles: int) -> Params:
    columns = (
        rows[:, 0, COUNT],
        *rows[:, 1, :STRIDE].T,
        rows[:, HOME, OFFSET],
        *rows[:, :2, STRIDE].T,
    )
    starts = np.searchsorted(rows[:, HOME, TILE], np.arange(tiles + 1)) * len(columns)
    return Params.ragged(np.stack(columns, axis=1).reshape(-1), starts)


def spline_basis(
    pseudo: Tensor, kernel_size: Any, is_open: Any, degree: int
) -> tuple[Tensor, Tensor]:
    """The basis values and the kernel indices, each `[E, (degree + 1) ** D]`."""
    graph = graph_of(NAME, tensor(NAME, pseudo), kernel_size, is_open)
    op = SplineBasis(limits.integer(degree, f"{NAME}: degree", 1, 3))
    sizes, ends = as_tensor(graph, NAME, kernel_size, INT32), as_tensor(graph, NAME, is_open, UINT8)
    if sizes.dtype == INT64:  # as torch-spline-conv has it
        if (known := graph.constants.get(sizes)) is not None:
            _check_sizes(known)
        with graph.folding():  # a size beyond int32 becomes 0, which the vertex refuses
            sizes = cast(where(sizes < 2**31, maximum(sizes, 0), 0), INT32)
    basis, index = op.apply(pseudo, sizes, ends)
    return basis, index
