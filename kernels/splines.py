"""The vertices of a SplineCNN layer: B-spline basis and weighting."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilesim.dtypes import Array, Ints
from tilesim.jit import helper
from tilesim.kernels.intrinsics import (
    fma,
    load,
    prefetch,
    read,
    registers,
    store,
    width_of,
    write,
    zeros,
)
from tilesim.kernels.launching import Vertex, built_in, fault

COLUMNS = 32
EDGES = 128
TERMS = 2048
BUCKETS = 256
SUMS = EDGES * COLUMNS
# Elements of later kernels fetched for each input channel. An even pace lets memory and
# arithmetic overlap, where a burst would stall.
PREFETCH_PACE = 8
LARGEST_INDEX = 2**31 - 1


@helper
def _add_term(sums: Array, edge: int, factor: float, product: Any) -> None:
    at, width = edge * COLUMNS, width_of(product)
    store(sums, at, width, fma(product, factor, load(product, sums, at, width)))


@helper
def _weigh(like: Any, columns: int, arrays: Any, lists: Any, shape: Any, sums: Array) -> None:
    """Add the listed terms to `sums`, two of one kernel at a time, to load its weights once."""
    x, weight, basis, index = arrays
    heads, links, edges = lists
    inputs, outputs, first_kernel = shape
    ahead = 0
    for bucket in range(len(heads)):
        a = heads[bucket]
        while a >= 0:
            kernel = index[a]
            b = links[a] if links[a] >= 0 and index[links[a]] == kernel else a
            at = (kernel - first_kernel) * inputs * outputs
            row_a, row_b = edges[a] * inputs, edges[b] * inputs
            sum_a = sum_b = like
            ahead = max(ahead, at + inputs * outputs)
            for i in range(inputs):
                line = load(like, weight, at + i * outputs, columns)
                prefetch(weight, ahead + i * PREFETCH_PACE)
                sum_a = fma(line, read(x, row_a + i), sum_a)
                sum_b = fma(line, read(x, row_b + i), sum_b)
            ahead += inputs * PREFETCH_PACE
            _add_term(sums, edges[a], read(basis, a), sum_a)
            if b != a:
                _add_term(sums, edges[b], read(basis, b), sum_b)
            a = links[b]


@built_in
def spline_weighting(
    x: Array, weight: Array, basis: Array, index: Array, out: Array, sizes: Ints
) -> int:
    """out[e, o] = sum over s, i of basis[e, s] * x[e, i] * weight[index[e, s], i, o].

    `weight` holds a range of the kernels, and terms of the others are left out. An edge's terms
    are added in an order that depends on that edge alone, so the tile count never shows.
    """
    inputs, outputs, splines, first_kernel, end_kernel, kernels = sizes[:6]
    for term in range(len(index)):
        if not 0 <= index[term] < kernels:
            return fault(3, term)
    sums = registers(SUMS, np.float32)
    heads = registers(BUCKETS, np.int32)[: min(BUCKETS, kernels)]
    lists = heads, registers(TERMS, np.int32), registers(TERMS, np.int32)
    shape, total = (inputs, outputs, first_kernel), len(out) // outputs
    batch = max(1, min(EDGES, TERMS // splines))
    for first in range(0, total, batch):
        edges = min(batch, total - first)
        column = 0
        while column < outputs:
            left = outputs - column
            width = COLUMNS if left >= COLUMNS else 16 if left >= 16 else min(left, 8)
            for i in range(edges * COLUMNS):
                sums[i] = 0
            for spline in range(0, splines, TERMS):  # runs once unless an edge overflows the lists
                start, each = first * splines + spline, min(TERMS, splines - spline)
                arrays = x[first * inputs :], weight[column:], basis[start:], index[start:]
                _list_terms(arrays[3], edges, each, first_kernel, end_kernel, lists)
                if width == COLUMNS:
                    _weigh(zeros(COLUMNS), COLUMNS, arrays, lists, shape, sums)
                elif width == 16:
                    _weigh(zeros(16), 16, arrays, lists, shape, sums)
                else:
                    _weigh(zeros(8), width, arrays, lists, shape, sums)
            for edge in range(edges):
                for part in range(0, width, 8):
                    row = load(zeros(8), sums, edge * COLUMNS + part, 8)
                    store(out, (first + edge) * outputs + column + part, width - part, row)
            column += width
    return 0


@helper
def _list_terms(index: Array, edges: int, each: int, first: int, end: int, lists: Any) -> None:
    """Chain together the terms whose kernels fall in the same bucket."""
    heads, links, edge_of = lists
    for bucket in range(len(heads)):
        heads[bucket] = -1
    for edge in range(edges):
        for term in range(edge * each, (edge + 1) * each):
            if first <= index[term] < end:
                bucket = index[term] & (BUCKETS - 1)
                links[term], edge_of[term], heads[bucket] = heads[bucket], edge, term


@built_in
def spline_weight_gradient(
    x: Array, grad: Array, basis: Array, index: Array, sums: Array, sizes: Ints
) -> int:
    """sums[k, i, o] = sum over e, s with index[e, s] = k of basis[e, s] * x[e, i] * grad[e, o].

    `sums` holds a range of the kernels, and terms of the others are left out.
    """
    inputs, outputs, splines, first_kernel, end_kernel, kernels = sizes[:6]
    for i in range(len(sums)):
        sums[i] = 0
    for edge in range(len(index) // splines):
        features = x[edge * inputs : (edge + 1) * inputs]
        for term in range(edge * splines, (edge + 1) * splines):
            if not 0 <= index[term] < kernels:
                return fault(3, term)
            if not first_kernel <= index[term] < end_kernel:
                continue
            block = (index[term] - first_kernel) * inputs * outputs
            for column in range(0, outputs, 8):
                left = outputs - column
                line = load(zeros(8), grad, edge * outputs + column, left)
                line = fma(line, read(basis, term), zeros(8))
                if left >= 8:  # a known width needs no mask
                    _add_outer(sums, block + column, outputs, features, line, 8)
                else:
                    _add_outer(sums, block + column, outputs, features, line, left)
    return 0


@helper
def _add_outer(sums: Array, first: int, step: int, features: Array, line: Any, width: int) -> None:
    for i in range(len(features)):
        at = first + i * step
        store(sums, at, width, fma(line, read(features, i), load(line, sums, at, width)))


@helper
def _piece(degree: int, t: float, k: int) -> float:
    """Piece `k` of the uniform B-spline. The pieces mirror each other in pairs."""
    u = 1 - t
    if degree == 1:
        return t if k else u
    if degree == 2:
        return 0.5 + t * u if k == 1 else 0.5 * (t * t if k else u * u)
    near = t if k % 2 else u
    return near**3 / 6 if k in (0, 3) else (4 + near * near * (3 * near - 6)) / 6


@functools.cache
def spline_basis(degree: int, indices: bool) -> Vertex:
    """The vertex for the basis values or for the indices, over boxes of that output.

    A box is its edges, its first, number and step of splines, and its offset and two strides.
    `pseudo` holds the rows of each box in turn.
    """

    def basis(pseudo: Array, kernel_size: Array, is_open: Array, out: Array, boxes: Ints) -> int:
        dims, kernels = len(kernel_size), 1
        for d in range(dims):
            kernels *= kernel_size[d]
            if not 1 <= kernels <= LARGEST_INDEX:
                return fault(1, d)
            if is_open[d] > 1:
                return fault(2, d)
        for i in range(len(pseudo)):
            if not 0 <= read(pseudo, i) <= 1:
                return fault(0, i)
        row = 0
        for box in range(0, len(boxes), 7):
            edges, first, splines, step, offset, edge_stride, spline_stride = boxes[box : box + 7]
            for edge in range(edges):
                for spline in range(splines):
                    digits, value, index, place = first + spline * step, 1.0, 0, np.int64(1)
                    for d in range(dims):
                        size, k = np.int64(kernel_size[d]), digits % (degree + 1)
                        v = read(pseudo, row + d) * np.float32(size - degree * np.int64(is_open[d]))
                        if indices:
                            knot = np.int64(np.floor(v)) + k
                            index += (knot if 0 <= knot < size else knot % size) * place
                        else:
                            value *= _piece(degree, np.float64(v - np.floor(v)), k)
                        digits //= degree + 1
                        place *= size
                    at = offset + edge * edge_stride + spline * spline_stride
                    write(out, at, index if indices else value)
                row += dims
        return 0

    return built_in(basis, f"degree{degree}_{'index' if indices else 'value'}")
