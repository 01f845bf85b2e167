"""The convolution's blocks on CPUs that this one need not be."""

import re
from unittest import mock

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest

from tilesim.jit import dispatchers
from tilesim.kernels import host, windows

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
# The CPU as Numba names it, a multiply-add on its widest registers, and how many make one step.
HOSTS = {
    "AVX-512": (X86, "skylake-avx512", "+avx,+avx512f", r"vfmadd.*%zmm", 8),
    "AVX2": (X86, "haswell", "+avx,+avx2", r"vfmadd.*%ymm", 12),
    "NEON": (ARM, "neoverse-n1", "+neon", r"fmla\s+v\d+\.4s", 24),
}


def convolve_for(registers):
    blocks = {
        "LANES": registers.lanes,
        "ROWS": registers.rows_of(windows.COLUMNS),
        "NARROW_ROWS": registers.rows_of(windows.NARROW),
    }
    signature = *[numba.float32[::1]] * 3, numba.int64[::1]
    with mock.patch.multiple(windows, **blocks):
        return numba.njit(signature, **dispatchers.LEAN)(windows.convolve.function)


def assembly(dispatcher, triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    (code,) = dispatcher.inspect_llvm().values()
    module = llvm.parse_assembly(re.sub(r"^target .*", "", code, flags=re.MULTILINE))
    module.triple = triple
    return llvm.Target.from_triple(triple).create_target_machine(cpu, opt=3).emit_assembly(module)


def innermost_loops(text):
    """The stretches between two labels that jump back to the first."""
    blocks = re.split(r"^(\.LBB\w+):", text, flags=re.MULTILINE)[1:]
    for label, block in zip(blocks[::2], blocks[1::2]):
        if jump := re.search(rf"\s{re.escape(label)}$", block, re.MULTILINE):
            yield block[: jump.end()]


@pytest.mark.parametrize("name", HOSTS)
def test_a_block_of_sums_stays_in_the_widest_registers(name):
    triple, cpu, features, multiply_add, in_one_step = HOSTS[name]
    convolve = convolve_for(host.registers_of(triple, features))

    rng, (rows, depth, columns) = np.random.default_rng(0), (19, 21, 37)
    a, b = (
        rng.integers(-3, 4, shape).astype(np.float32) for shape in (rows * depth, depth * columns)
    )
    out, one_pixel = np.empty(rows * columns, np.float32), [1, 1, 1, 1, 1, 0]
    sizes = [1, rows, depth, columns, *one_pixel, *one_pixel, 0, 0, depth, columns]
    convolve(a, b, out, np.array(sizes))
    assert np.array_equal(out.reshape(rows, -1), a.reshape(rows, -1) @ b.reshape(depth, -1))

    loops = innermost_loops(assembly(convolve, triple, cpu))
    loops = [loop for loop in loops if re.search(multiply_add, loop)]
    assert max(len(re.findall(multiply_add, loop)) for loop in loops) == in_one_step
    for loop in loops:
        assert not re.search(r"%rsp|\[sp", loop), loop
