"""The vertices of a SplineCNN layer: B-spline basis and weighting."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.host import LANES, REGISTERS, WIDTH
from tilesim.kernels.intrinsics import (
    fma,
    load,
    prefetch,
    read,
    registers,
    store,
    viewed,
    width_of,
    write,
    zeros,
)
from tilesim.kernels.launching import Vertex, built_in, fault
from tilesim.kernels.products import (
    add_products,
    row_starts,
    rows_of,
    store_block,
    zero_block,
    zero_row,
)

COLUMNS, NARROW = 32, 8
# A tile has few terms for each kernel, so the rows of a larger block would often be idle.
MOST_ROWS = 4
ROWS = min(REGISTERS.rows_of(COLUMNS), MOST_ROWS)
BLOCK = MOST_ROWS * COLUMNS
EDGES = 128
TERMS = 2048
LISTED = TERMS + MOST_ROWS
BUCKETS = 256
SUMS = EDGES * COLUMNS
# Elements of later kernels fetched for each input channel. An even pace lets memory and
# arithmetic overlap, where a burst would stall.
PREFETCH_PACE = 8
LINE_FLOATS = 16
LARGEST_INDEX = 2**31 - 1


@helper
def _weigh(nothing: Any, columns: int, arrays: Any, listed: Any, shape: Any, sums: Array) -> None:
    """Add the listed terms to `sums`, several of one kernel at a time, to load its weights once."""
    x, weight, basis, index, out = arrays
    count, terms, edges = listed
    inputs, outputs, first_kernel = shape
    like, products = zero_row(nothing), registers(BLOCK, np.float32)
    lanes, first, ahead = width_of(like), 0, 0
    while first < count:
        kernel, end = read(index, read(terms, first)), first + 1
        while (
            end < min(first + rows_of(nothing), count) and read(index, read(terms, end)) == kernel
        ):
            end += 1
        at, block = (kernel - first_kernel) * inputs * outputs, nothing
        starts = row_starts(block, x, viewed(edges, first, np.int64), inputs, 0)
        ahead = max(ahead, at + inputs * outputs)
        for i in range(inputs):
            prefetch(weight, ahead + i * PREFETCH_PACE)
            block = add_products(block, weight, at + i * outputs, columns, x, starts, i)
        ahead += inputs * PREFETCH_PACE
        store_block(products, 0, lanes, block)
        for row in range(rows_of(nothing)):
            if first + row < end:
                to = read(edges, first + row) * COLUMNS
                factor = read(basis, read(terms, first + row))
                product = load(like, products, row * lanes, lanes)
                store(sums, to, lanes, fma(product, factor, load(like, sums, to, lanes)))
        # The inputs of the next edges, and the places of these results, at the same even pace.
        for line in range(2):
            prefetch(x, min(len(x), EDGES * inputs) + first * PREFETCH_PACE + line * LINE_FLOATS)
            prefetch(out, first * PREFETCH_PACE + line * LINE_FLOATS)
        first = end


@built_in
def spline_weighting(
    x: Array, weight: Array, basis: Array, index: Array, out: Array, sizes: Ints
) -> int:
    """out[e, o] = sum over s, i of basis[e, s] * x[e, i] * weight[index[e, s], i, o].

    `weight` holds a range of the kernels, and terms of the others are left out. An edge's terms
    are added in an order that depends on that edge alone, so the tile count never shows.
    """
    inputs, outputs, splines, first_kernel, end_kernel, kernels = sizes[:6]
    wrong = 0
    for term in range(len(index)):  # with no way out, this loop takes whole vectors
        wrong += (index[term] < 0) | (index[term] >= kernels)
    for term in range(len(index) if wrong else 0):
        if not 0 <= index[term] < kernels:
            return fault(3, term)
    sums = registers(SUMS, np.float32)
    terms, edge_of = registers(LISTED, np.int64), registers(LISTED, np.int64)
    shape, total = (inputs, outputs, first_kernel), len(out) // outputs
    batch = max(1, min(EDGES, TERMS // splines))
    for first in range(0, total, batch):
        edges = min(batch, total - first)
        column = 0
        while column < outputs:
            left = outputs - column
            width = COLUMNS if left >= COLUMNS else 16 if left >= 16 else min(left, NARROW)
            for edge in range(edges):
                store(sums, edge * COLUMNS, COLUMNS, zeros(COLUMNS))
            for spline in range(0, splines, TERMS):  # runs once unless an edge overflows the lists
                start, each = first * splines + spline, min(TERMS, splines - spline)
                arrays = (
                    x[first * inputs :],
                    weight[column:],
                    basis[start:],
                    index[start:],
                    out[first * outputs :],
                )
                count = _list_terms(
                    arrays[3], edges, each, first_kernel, end_kernel, terms, edge_of
                )
                listed = count, terms, edge_of
                if width == COLUMNS:
                    _weigh(zero_block(ROWS, COLUMNS, LANES), COLUMNS, arrays, listed, shape, sums)
                elif width == 16:
                    _weigh(zero_block(MOST_ROWS, 16, LANES), 16, arrays, listed, shape, sums)
                else:
                    _weigh(zero_block(MOST_ROWS, NARROW, LANES), width, arrays, listed, shape, sums)
            for edge in range(edges):
                for part in range(0, width, WIDTH):
                    row = load(zeros(WIDTH), sums, edge * COLUMNS + part, WIDTH)
                    store(out, (first + edge) * outputs + column + part, width - part, row)
            column += width
    return 0


@helper
def _list_terms(
    index: Array, edges: int, each: int, first: int, end: int, terms: Ints, edge_of: Ints
) -> int:
    """Sort the terms of this tile's kernels by their kernels' buckets, and give their number."""
    places, count = registers(BUCKETS, np.int32), 0
    for bucket in range(BUCKETS):
        places[bucket] = 0
    for term in range(edges * each):
        kernel = read(index, term)
        if first <= kernel < end:
            write(places, kernel & (BUCKETS - 1), read(places, kernel & (BUCKETS - 1)) + 1)
    for bucket in range(min(end, BUCKETS)):
        places[bucket], count = count, count + places[bucket]
    edge, edge_end = 0, each
    for term in range(edges * each):
        if term == edge_end:
            edge, edge_end = edge + 1, edge_end + each
        kernel = read(index, term)
        if first <= kernel < end:
            place = read(places, kernel & (BUCKETS - 1))
            write(places, kernel & (BUCKETS - 1), place + 1)
            write(terms, place, term)
            write(edge_of, place, edge)
    for spare in range(MOST_ROWS):  # for the rows of the last block that are not used
        write(edge_of, count + spare, 0)
    return count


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
