"""Numba vertices over raw arrays. The names here are for writing a vertex of your own."""

from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import fault, vertex

__all__ = ["fault", "read", "vertex", "write"]
