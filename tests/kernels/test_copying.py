"""Every inner loop of the strided copy, in streams and between tiles, for each item size."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import run_on_garbage
from tilesim import layouts, ops

# A shape, a permutation, and the axes flipped after it.
PATHS = {
    "long runs": ((2, 2100), (0, 1), [0]),
    **{f"runs of {n}": ((9, n), (0, 1), [0]) for n in (2, 3, 7, 9, 17, 33, 70)},
    **{f"reversed {n}": ((3, n), (0, 1), [1]) for n in (15, 16, 53)},
    **{f"interleaved {n}": ((3, n), (1, 0), []) for n in (15, 16, 17, 101)},
    **{f"mirrored {n}": ((3, 2, n), (1, 2, 0), [1]) for n in (16, 33, 101)},
    "planes from pixels": ((70, 3), (1, 0), []),
    "one square": ((8, 8), (1, 0), []),
    "ragged squares": ((37, 29), (1, 0), []),
    "flipped squares": ((37, 29), (1, 0), [1]),
    "five loops": ((2, 3, 4, 5, 3), (3, 0, 4, 2, 1), [0, 2]),
}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
@pytest.mark.parametrize("path", PATHS)
def test_copies_move_every_byte(path, dtype):
    shape, perm, flips = PATHS[path]
    values = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    expected = np.flip(values.transpose(perm), flips)
    for source_tiles, target_tiles in ((1, 1), (3, 1), (1, 2), (3, 2)):
        g = ts.Graph()
        x = g.input("x", shape, dtype, layouts.linear(shape, source_tiles))
        view = ops.reverse(ops.transpose(x, perm), flips)
        wanted = layouts.linear(view.shape, target_tiles)
        unwound = wanted.reverse(flips).transpose(np.argsort(perm))
        g.output("streamed out", view)
        g.output("exchanged", ops.remap(view, wanted))
        y = g.input("y", shape, dtype, unwound)
        g.output("streamed in", ops.reverse(ops.transpose(y, perm), flips))
        plan, inputs = ts.compile(g, ts.Target.named("mk2", tiles=3)), {"x": values, "y": values}
        for result in (*plan.run(inputs).values(), *run_on_garbage(plan, inputs).values()):
            np.testing.assert_array_equal(result, expected, strict=True)
