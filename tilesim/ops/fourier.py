"""The discrete Fourier transform, as a product with a constant matrix."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from tilesim.base import limits
from tilesim.base.constants import Deferred
from tilesim.base.dtypes import Array, DType
from tilesim.base.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.operands import require_float
from tilesim.ops.views.axes import reshape
from tilesim.ops.windows.matrices import matmul

# The matrix of this length takes 268 MB for complex signals in float32.
LONGEST = 4096


@dataclass(frozen=True)
class Dft(Composite):
    """Of [..., samples, parts], with 1 part for real numbers and 2 for complex ones.

    The samples are cut or filled up with zeros to `length`. If `onesided`, the signal is real, and
    its spectrum has only the frequencies up to half the length.
    """

    length: int
    inverse: bool
    onesided: bool

    def infer(self, x: Tensor) -> Spec:
        require_float(self.name, x=x)
        limits.integer(self.length, "dft: the length", 1, LONGEST)
        parts = (2 if self.inverse else 1,) if self.onesided else (1, 2)
        if x.ndim < 2 or x.shape[-1] not in parts:
            raise Error(
                f"dft: {x.name!r} {x.shape} needs an axis of samples, and a last axis of"
                f" {' or '.join(map(str, parts))}: 1 for real numbers and 2 for complex ones"
            )
        return Spec((*x.shape[:-2], *self._result), x.dtype)

    @property
    def _frequencies(self) -> int:
        return self.length // 2 + 1 if self.onesided else self.length

    @property
    def _result(self) -> tuple[int, int]:
        if self.inverse:
            return self.length, 1 if self.onesided else 2
        return self._frequencies, 2

    def expand(self, x: Tensor) -> Tensor:
        x = x[..., : self._frequencies if self.inverse else self.length, :]
        *batch, samples, parts = x.shape
        spec = Spec((samples * parts, math.prod(self._result)), x.dtype)
        values = Deferred(functools.partial(self._matrix, samples, parts, x.dtype))
        matrix = x.graph.hold(x.graph.fresh_name("matrix"), spec, values)
        x.graph.literals.add(matrix.name)
        rows = reshape(x, (math.prod(batch), samples * parts))
        return reshape(matmul(rows, matrix), (*batch, *self._result))

    def _matrix(self, samples: int, parts: int, dtype: DType) -> Array:
        """From each part of each sample to each part of each result."""
        results, result_parts = self._result
        turns = np.arange(self.length) / self.length
        # Rounded, the roots on the axes are exact.
        roots = np.exp(2j * np.pi * (turns if self.inverse else -turns)).round(15)
        factors = roots[np.outer(np.arange(samples), np.arange(results)) % self.length]
        if self.inverse:
            factors /= self.length
        if self.inverse and self.onesided:  # these stand for their mirror images too
            factors[1 : (self.length + 1) // 2] *= 2
        matrix = np.empty((samples, parts, results, result_parts), dtype)
        for part, unit in enumerate((1, 1j)[:parts]):
            turned = factors * unit
            matrix[:, part] = np.stack([turned.real, turned.imag][:result_parts], -1)
        return matrix.reshape(samples * parts, results * result_parts)
