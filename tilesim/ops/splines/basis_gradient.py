"""The gradient of the B-spline basis, for the pseudo-coordinates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilesim.base.dtypes import FLOAT, Array
from tilesim.graph.tensor import Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.arithmetic import multiply_add
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.rounding import floor
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.axes import broadcast_to, reshape, zeros_like
from tilesim.ops.views.slices import concat

# The uniform B-splines by degree: a row for each power of t from 0, and a column for each piece.
PIECES = {
    1: np.array([[1, 0], [-1, 1]], float),
    2: np.array([[1, 1, 0], [-2, 2, 0], [1, -2, 1]]) / 2,
    3: np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6,
}


@dataclass(frozen=True)
class SplineBasisGradient(Composite):
    """A basis value is a product of one piece for each dimension, so the product rule applies."""

    degree: int

    def expand(self, grad: Tensor, pseudo: Tensor, kernel_size: Tensor, is_open: Tensor) -> Tensor:
        (edges, dims), count = pseudo.shape, self.degree + 1
        if not pseudo.size:
            return zeros_like(pseudo)
        with pseudo.graph.folding():
            spans = cast(kernel_size, FLOAT) - cast(is_open, FLOAT) * self.degree
        places = cast(pseudo, FLOAT) * spans
        t = reshape(places - floor(places), (edges, dims, 1))
        table = PIECES[self.degree]
        slopes = _polynomials(t, np.polynomial.polynomial.polyder(table))
        pieces = _polynomials(t, table) if dims > 1 else slopes
        wide, columns = cast(grad, FLOAT), []
        for varied in range(dims):
            total = wide
            for dim in range(dims):  # the first is the lowest digit of a spline's number
                factors = (slopes if dim == varied else pieces)[:, dim : dim + 1]
                total = (reshape(total, (edges, -1, count)) * factors).sum(-1)
            columns.append(total)
        return cast(concat(columns, 1) * spans, pseudo.dtype)


def _polynomials(t: Tensor, table: Array) -> Tensor:
    """By Horner's rule."""
    highest = as_tensor(t.graph, "spline_basis", table[-1])
    values = broadcast_to(highest, (*t.shape[:2], highest.size))
    for coefficients in table[-2::-1]:
        values = multiply_add(t, values, coefficients)
    return values
