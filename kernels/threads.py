"""The host's threads: Numba's pool, asleep while it is idle, and left behind by a fork."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tilesim.base.dtypes import Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.codegen import I8, I64
from tilesim.kernels.intrinsics import INDEX, intrinsic

# Some tens of microseconds, which is about what it costs to sleep and be woken.
MOST_POLLS = 100_000
_WAIT_POLICY = "OMP_WAIT_POLICY"
_POINTER = I8.as_pointer()
_WORDS = I64.as_pointer()
_C_INT = ir.IntType(32)
# What the pool runs: a loop of a NumPy ufunc, over (args, dimensions, steps, data).
_LOOP = ir.FunctionType(ir.VoidType(), [_WORDS, _WORDS, _WORDS, _POINTER])
# The loop and its arguments, then the numbers of inner dimensions, of args and of threads.
_PARALLEL_FOR = ir.FunctionType(ir.VoidType(), [_POINTER, *_LOOP.args, I64, I64, _C_INT])

# Numba's workqueue threading layer aborts the process if two threads enter it at once.
_in_use = threading.Lock()
_forked = False


@functools.cache
def _start_pool() -> None:
    """OpenMP reads its policy as it loads. By default it spins, and starves threads with work."""
    if _WAIT_POLICY in os.environ:
        numba.get_num_threads()
        return
    os.environ[_WAIT_POLICY] = "passive"
    try:
        numba.get_num_threads()
    finally:
        del os.environ[_WAIT_POLICY]


def _leave_pool_behind() -> None:
    """A fork copies no threads, and GNU OpenMP would wait for them."""
    global _in_use, _forked
    _in_use, _forked = threading.Lock(), True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_pool_behind)


@contextmanager
def pool() -> Iterator[int]:
    """Holds the pool for a caller of `on_threads`, and gives the number of threads it may use."""
    with _in_use:
        _start_pool()
        yield 1 if _forked else numba.get_num_threads()


@intrinsic
def on_threads(typing: Any, threads: Any, work: Any, arguments: Any) -> Any:
    """Call the jitted `work(thread, *arguments)` on each thread, and wait. It must not raise.

    `prange` does as much, but takes seconds to compile. One thread does not touch the pool.
    """
    kinds = (INDEX, *arguments)
    work_signature = typing.resolve_function_type(work, kinds, {})

    def define(module: Any, kind: Any) -> Any:
        function = ir.Function(module, kind, module.get_unique_name("thread"))
        function.linkage = "internal"
        return ir.IRBuilder(function.append_basic_block())

    def define_work(context: Any, module: Any) -> Any:
        """Jitted code can only be called from a function with Numba's own convention."""
        builder = define(module, context.call_conv.get_function_type(types.none, kinds))
        values = context.call_conv.decode_arguments(builder, kinds, builder.function)
        context.get_function(work, work_signature)(builder, values)
        context.call_conv.return_native_none(builder)
        return builder.function

    def define_loop(context: Any, module: Any) -> Any:
        builder = define(module, _LOOP)
        args, _, _, data = builder.function.args
        packed = builder.bitcast(data, context.get_value_type(arguments).as_pointer())
        values = [builder.load(args), *cgutils.unpack_tuple(builder, builder.load(packed))]
        callee = define_work(context, module)
        context.call_conv.call_function(builder, callee, types.none, kinds, values)
        builder.ret_void()
        return builder.function

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        count = args[0]
        loop = define_loop(context, builder.module)
        # The pool shares out an array of `count` bytes at address 0, so a thread's is its number.
        words = [cgutils.alloca_once_value(builder, word) for word in (I64(0), count, I64(1))]
        data = builder.bitcast(cgutils.alloca_once_value(builder, args[2]), _POINTER)
        with builder.if_else(builder.icmp_signed("==", count, I64(1))) as (alone, together):
            with alone:
                builder.call(loop, [*words, data])
            with together:
                run = cgutils.get_or_insert_function(
                    builder.module, _PARALLEL_FOR, "numba_parallel_for"
                )
                sizes = [I64(0), I64(1), builder.trunc(count, _C_INT)]
                builder.call(run, [builder.bitcast(loop, _POINTER), *words, data, *sizes])

    return types.none(INDEX, work, arguments), emit


@intrinsic
def add_atomically(typing: Any, words: Any, at: Any, count: Any) -> Any:
    """Gives the word as it was. Whoever sees the sum also sees this thread's earlier writes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(words)(context, builder, args[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[2], "release")

    return INDEX(words, INDEX, INDEX), emit


@intrinsic
def _poll(typing: Any, words: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(words)(context, builder, args[0]).data
        return builder.load_atomic(builder.gep(data, [args[1]]), "acquire", align=8)

    return INDEX(words, INDEX), emit


@helper
def reaches(words: Ints, at: int, count: int) -> bool:
    """Whether other threads bring a word up to `count` within a moment."""
    polls = 0
    while polls < MOST_POLLS and _poll(words, at) < count:
        polls += 1
    return polls < MOST_POLLS
