"""Numba vertices over raw arrays. The names here are for writing a vertex of your own."""

from tilesim.kernels.launching import fault, vertex
from tilesim.kernels.simd import read, write

__all__ = ["fault", "read", "vertex", "write"]
