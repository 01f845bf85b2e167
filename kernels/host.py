"""The vector registers of the CPU that Numba compiles for, and the blocks that fit in them.

These change how many sums are worked on at once, but never the order of one sum's terms.
"""

from __future__ import annotations

from typing import NamedTuple

from llvmlite.binding import get_process_triple

from tilesim.jit.cache import cpu_features

# Each row of a block has its address in a general register, and x86 has no room for many more.
MOST_ROWS = 8


class Registers(NamedTuple):
    lanes: int  # of float32
    number: int

    def rows_of(self, columns: int) -> int:
        """How many rows of sums stay in registers, beside their weights or else their factors."""
        per_row = -(-columns // self.lanes)
        beside_weights = (self.number - per_row - 1) // per_row
        beside_factors = (self.number - 1) // (per_row + 1)
        return min(max(beside_weights, beside_factors), MOST_ROWS)


AVX512, AVX, SSE, NEON = Registers(16, 32), Registers(8, 16), Registers(4, 16), Registers(4, 32)


def registers_of(triple: str, features: str) -> Registers:
    if triple.startswith(("aarch64", "arm64")):
        return NEON
    if "+avx512f" in features.split(","):
        return AVX512
    return AVX if "+avx" in features.split(",") else SSE


REGISTERS = registers_of(get_process_triple(), cpu_features())
LANES = REGISTERS.lanes
# For a loop over elements. Two narrow registers at a time hide its overhead.
WIDTH = max(LANES, 8)
