"""The vector registers of the CPU that Numba compiles for, and the blocks that fit in them.

These change how many sums are worked on at once, but never the order of one sum's terms.
"""

from __future__ import annotations

from typing import NamedTuple

from llvmlite.binding import get_process_triple
from numba.core import config
from numba.core.codegen import get_host_cpu_features

# Each row of a block has its address in a general register, and x86 has no room for many more.
MOST_ROWS = 8
REGISTERS_FOR_FACTORS = 2


class Registers(NamedTuple):
    lanes: int  # of float32
    number: int

    def rows_of(self, columns: int) -> int:
        """How many rows of sums stay in registers, beside the line that is added to them."""
        per_row = -(-columns // self.lanes)
        rows = (self.number - per_row - REGISTERS_FOR_FACTORS) // per_row
        return max(1, min(rows, MOST_ROWS))


AVX512, AVX, SSE, NEON = Registers(16, 32), Registers(8, 16), Registers(4, 16), Registers(4, 32)


def registers_of(triple: str, features: str) -> Registers:
    if triple.startswith(("aarch64", "arm64")):
        return NEON
    if "+avx512f" in features.split(","):
        return AVX512
    return AVX if "+avx" in features.split(",") else SSE


# Numba keeps compiled code apart by these same features.
_features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTERS = registers_of(get_process_triple(), _features)
# For a loop over elements. Two narrow registers at a time hide its overhead.
WIDTH = max(REGISTERS.lanes, 8)
