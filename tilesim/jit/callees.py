"""Python functions that jitted code can call.

As a Numba dispatcher, a callee would get machine code of its own, which never runs, and get it
again for each constant that it is called with.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler, imputils
from numba.core.registry import cpu_target
from numba.core.typing import templates

from tilesim.jit.pipeline import InlinedPipeline


def register(function: Callable[..., Any], **options: Any) -> None:
    """Constants arrive as plain numbers, and as literals only if it does not compile without."""

    @functools.cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **options})
        flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        return compiler.compile_extra(
            *contexts, function, kinds, None, flags, {}, pipeline_class=InlinedPipeline
        )

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            parameters = inspect.signature(function)
            kinds = templates.fold_arguments(
                parameters,
                arguments,
                keywords,
                normal_handler=lambda index, parameter, kind: kind,
                default_handler=lambda index, parameter, default: types.Omitted(default),
                stararg_handler=lambda index, parameter, kinds: types.StarArgTuple(kinds),
            )
            return compiled(kinds).signature.replace(pysig=parameters)

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    templates.infer_global(function, types.Function(Template))
    imputils.lower_builtin(function, types.VarArg(types.Any))(emit_call)
