"""Vertices, and the one parallel loop that runs them on all tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import NumbaError

from tilesim.base.dtypes import HALF, DType, Ints
from tilesim.base.errors import Error
from tilesim.jit import dispatchers
from tilesim.kernels.codegen import I8, I64
from tilesim.kernels.half import half
from tilesim.kernels.intrinsics import INDEX, intrinsic, make_array
from tilesim.kernels.threads import add_atomically, on_threads, pool, reaches

MAX_ARRAYS = 8
RAISED, NO_HOST_MEMORY = -1, -2
FIRST_TASK, END_TASK, PARALLEL = range(3)  # the columns of a phase
ADDRESS, FIRST_ARRAY, ARRAYS, ACTIVE = range(4)  # the columns of a task
BASE, OFFSETS, LENGTHS, ITEMSIZE, PER_THREAD = range(5)  # the columns of an array
POSITION_BITS = 48
TASK_WORDS, ARRAY_WORDS = 4, 5
# What threads share: the tiles that are through, summed over the phases; two flags; and from
# CLAIMED on, a cache line away, how many tiles of each phase are taken.
FINISHED, FAILED, GAVE_UP, CLAIMED = 0, 1, 2, 16
CLAIMS_PER_THREAD = 32


class Vertex:
    """A function that Numba compiles to run on one tile.

    Its arguments are one-dimensional arrays: that tile's part of each operand. It returns nothing
    or 0, or `fault(...)` to refuse a value.
    """

    def __init__(self, function: Callable[..., Any], cache_as: str | None = None, **options: Any):
        self.function = getattr(function, "py_func", function)
        self.name = cache_as or self.function.__name__
        self._cache_as, self._options = cache_as, options
        self._compiled: dict[tuple[DType, ...], tuple[int, Any]] = {}

    @property
    def is_built_in(self) -> bool:
        return self._cache_as is not None

    def address(self, dtypes: Sequence[DType]) -> int:
        """Where the machine code for arrays of these dtypes is; compiled on first use."""
        key = tuple(dtypes)
        if key not in self._compiled:
            self._compiled.setdefault(key, self._compile(key))
        return self._compiled[key][0]

    def _compile(self, dtypes: tuple[DType, ...]) -> tuple[int, Any]:
        if len(dtypes) > MAX_ARRAYS:
            raise Error(
                f"vertex {self.name!r} takes {len(dtypes)} arrays; the limit is {MAX_ARRAYS}"
            )
        elements = [half if dtype == HALF else numba.from_dtype(dtype) for dtype in dtypes]
        arrays = tuple(types.Array(element, 1, "C") for element in elements)
        options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **self._options}
        if self._cache_as is None:
            dispatcher = dispatchers.uncached(self.function, **options)
        else:
            variant = self._cache_as + "".join(f"_{d.kind}{d.itemsize}" for d in dtypes)
            dispatcher = dispatchers.cached(self.function, variant, **options)
        try:
            dispatcher.compile(arrays)
        except (NumbaError, TypeError) as cause:
            listed = ", ".join(map(str, dtypes))
            raise Error(f"vertex {self.name!r} does not compile for ({listed}): {cause}") from None
        result = dispatcher.overloads[arrays]
        if types.unliteral(result.signature.return_type) not in (types.none, types.int64):
            raise Error(f"vertex {self.name!r} must return nothing, or always 0 or a fault")
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name), dispatcher


def vertex(function: Callable[..., Any]) -> Vertex:
    """Make a user's function a vertex. Its indexing is bounds-checked."""
    return Vertex(function, boundscheck=True, error_model="numpy")


def built_in(function: Callable[..., Any], variant: str = "", **options: Any) -> Vertex:
    return Vertex(function, variant or function.__name__, **{**dispatchers.LEAN, **options})


@dispatchers.helper
def fault(argument: int, position: int) -> int:
    """What a vertex returns to refuse element `position` of its array number `argument`."""
    return 1 + position + (argument << POSITION_BITS)


def read_fault(code: int) -> tuple[int, int]:
    return divmod(code - 1, 1 << POSITION_BITS)


def most_threads(tiles: int) -> int:
    return min(int(numba.config.NUMBA_NUM_THREADS), tiles)


def launch(phases: Ints, tasks: Ints, arrays: Ints, tiles: int) -> Ints | None:
    """Run the phases in turn, and in each, every tile's tasks in order.

    On a tile, an array starts at BASE plus that tile's entry of OFFSETS, plus PER_THREAD for each
    thread before the one that runs it. OFFSETS, LENGTHS and ACTIVE are the addresses of rows with
    a word for each tile, so tasks can share them. A tile stops at its first fault, and no later
    phase starts. The result then has each tile's task and code, or zeros.
    """
    faults, shared = np.zeros((tiles, 2), np.int64), np.zeros(CLAIMED + len(phases), np.int64)
    with pool() as threads:
        _run_phases(phases, tasks, arrays, faults, shared, min(threads, tiles))
    return faults if shared[FAILED] else None


def _load_entry(builder: Any, row: Any, tile: Any) -> Any:
    return builder.load(builder.gep(builder.inttoptr(row, I64.as_pointer()), [tile]))


@intrinsic
def _call(typing: Any, tasks: Any, number: Any, arrays: Any, tile: Any, thread: Any) -> Any:
    """Call a task's vertex, if the tile has it. Arrays of all dtypes are passed alike."""
    kind = types.Array(types.uint8, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        all_tasks, number, all_arrays, tile, thread = args

        def word(data: Any, index: int) -> Any:
            return builder.load(builder.gep(data, [I64(index)]))

        def row(kind: Any, table: Any, index: Any, words: int) -> Any:
            data = context.make_array(kind)(context, builder, table).data
            return builder.gep(data, [builder.mul(index, I64(words))])

        task_data = row(tasks, all_tasks, number, TASK_WORDS)
        spans = row(arrays, all_arrays, word(task_data, FIRST_ARRAY), ARRAY_WORDS)
        code = cgutils.alloca_once_value(builder, I64(0))
        done = builder.append_basic_block("called")
        is_idle = cgutils.is_null(builder, _load_entry(builder, word(task_data, ACTIVE), tile))
        switch = builder.switch(builder.select(is_idle, I64(0), word(task_data, ARRAYS)), done)
        for count in range(1, MAX_ARRAYS + 1):
            builder.position_at_end(block := builder.append_basic_block(f"call{count}"))
            switch.add_case(I64(count), block)
            values = []
            for i in range(count):
                base, offsets, lengths, size, per_thread = (
                    word(spans, ARRAY_WORDS * i + column) for column in range(ARRAY_WORDS)
                )
                base = builder.add(base, builder.mul(per_thread, thread))
                address = builder.add(base, _load_entry(builder, offsets, tile))
                data = builder.inttoptr(address, I8.as_pointer())
                length = _load_entry(builder, lengths, tile)
                values.append(make_array(context, builder, kind, data, length, size))
            callee = context.call_conv.get_function_type(INDEX, [kind] * count).as_pointer()
            pointer = builder.inttoptr(word(task_data, ADDRESS), callee)
            status, result = context.call_conv.call_function(
                builder, pointer, INDEX, [kind] * count, values
            )
            builder.store(builder.select(status.is_error, I64(RAISED), result), code)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(code)

    return INDEX(tasks, INDEX, arrays, INDEX, INDEX), emit


@dispatchers.helper
def _work(
    thread: int, run: Any, phases: Ints, tasks: Ints, arrays: Ints, faults: Ints, shared: Ints
) -> None:
    """Go from phase to phase without sleeping, as long as each ends soon after this thread's part.

    A phase waits for its tiles and not for the threads, so a thread with no core delays nothing.
    """
    first_phase, end_phase, batch = run
    tiles = len(faults)
    for phase in range(first_phase, end_phase):
        # Threads claim tiles as they go, because the busy tiles are often all at one end.
        first, finished = add_atomically(shared, CLAIMED + phase, batch), 0
        while first < tiles:
            for tile in range(first, min(first + batch, tiles)):
                for number in range(phases[phase, FIRST_TASK], phases[phase, END_TASK]):
                    code = _call(tasks, number, arrays, tile, thread)
                    if code:
                        faults[tile, 0], faults[tile, 1] = number, code
                        shared[FAILED] = 1
                        break
                finished += 1
            first = add_atomically(shared, CLAIMED + phase, batch)
        add_atomically(shared, FINISHED, finished)
        if not reaches(shared, FINISHED, (phase + 1) * tiles):
            shared[GAVE_UP] = 1
            return
        if shared[FAILED] or shared[GAVE_UP]:
            return


@dispatchers.jit
def _run_phases(
    phases: Ints, tasks: Ints, arrays: Ints, faults: Ints, shared: Ints, available: int
) -> None:
    """Wake the threads once for each run of parallel phases, and again if one gave up waiting."""
    first = end = 0
    while first < len(phases) and not shared[FAILED]:
        while end < len(phases) and phases[end, PARALLEL] == phases[first, PARALLEL]:
            end += 1
        threads = available if phases[first, PARALLEL] else 1
        run = first, end, max(1, len(faults) // (CLAIMS_PER_THREAD * threads))
        shared[GAVE_UP] = 0
        on_threads(threads, _work, (run, phases, tasks, arrays, faults, shared))
        first = shared[FINISHED] // len(faults)
