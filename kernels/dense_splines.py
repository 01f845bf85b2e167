"""Spline weighting by way of a product with every kernel, as the matrix unit does it.

For `pick` and `spread`, `sizes` is the columns, an edge's terms, the first and the end of the
tile's kernels, and the number of all kernels. Terms of other tiles' kernels are left out.
"""

from __future__ import annotations

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.intrinsics import fma, load, read, store, write, zeros
from tilesim.kernels.launching import built_in, fault

COLUMNS = 32


@helper
def _line(x: Array, matrix: Array, at: int, pitch: int, out: Array, to: int, width: int) -> None:
    total = zeros(COLUMNS)
    for j in range(len(x)):
        total = fma(load(total, matrix, at + j * pitch, width), read(x, j), total)
    store(out, to, width, total)


@built_in
def product(x: Array, matrix: Array, out: Array, sizes: Ints) -> None:
    """out[r, c] = sum over j of x[r, j] * matrix[j, c]. `sizes` has the number of `j`."""
    terms = sizes[0]
    columns = len(matrix) // terms
    for column in range(0, columns, COLUMNS):
        for row in range(len(x) // terms):
            line, to = x[row * terms : (row + 1) * terms], row * columns + column
            if columns - column >= COLUMNS:  # a known width needs no mask
                _line(line, matrix, column, columns, out, to, COLUMNS)
            else:
                _line(line, matrix, column, columns, out, to, columns - column)


@built_in
def pick(dense: Array, basis: Array, index: Array, out: Array, sizes: Ints) -> int:
    """out[e, o] = sum over s of basis[e, s] * dense[e, index[e, s], o]."""
    columns, splines, first, end, kernels = sizes[:5]
    for edge in range(len(index) // splines):
        for column in range(0, columns, COLUMNS):
            left, total = columns - column, zeros(COLUMNS)
            for term in range(edge * splines, (edge + 1) * splines):
                if not 0 <= index[term] < kernels:
                    return fault(2, term)
                if first <= index[term] < end:
                    row = edge * (end - first) + index[term] - first
                    line = load(total, dense, row * columns + column, left)
                    total = fma(line, read(basis, term), total)
            store(out, edge * columns + column, left, total)
    return 0


@built_in
def spread(grad: Array, basis: Array, index: Array, dense: Array, sizes: Ints) -> int:
    """dense[e, k, o] = sum over s with index[e, s] = k of basis[e, s] * grad[e, o]."""
    columns, splines, first, end, kernels = sizes[:5]
    for i in range(len(dense)):
        write(dense, i, 0)
    for term in range(len(index)):
        if not 0 <= index[term] < kernels:
            return fault(2, term)
        if first <= index[term] < end:
            edge, factor = term // splines, read(basis, term)
            at, to = edge * columns, (edge * (end - first) + index[term] - first) * columns
            for o in range(columns):
                write(dense, to + o, read(dense, to + o) + factor * read(grad, at + o))
    return 0
