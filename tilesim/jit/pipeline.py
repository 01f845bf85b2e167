"""Numba's compiler, without the work that tilesim's functions have no use for.

Only tilesim's own functions go through it. Other users of Numba in the process see no change.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import codegen, compiler, typing
from numba.core.typed_passes import AnnotateTypes, IRLegalization, NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import models, register_model

from tilesim.jit.lean_ir import LeanLowering

# These serve closures, expressions of whole arrays, and the release of references.
_NEEDLESS = (InlineClosureLikes, NopythonRewrites, IRLegalization, AnnotateTypes)


class _Remembering(types.Function):  # type: ignore[misc]
    """Numba would try an operator's dozens of overloads at each use, in each round of typing."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._signatures: dict[tuple[Any, ...], Any] = {}

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        key = (*arguments, *dict(keywords).items())
        if key not in self._signatures:
            self._signatures[key] = super().get_call_type(context, arguments, keywords)
        return self._signatures[key]


register_model(_Remembering)(models.OpaqueModel)
_remembering = functools.cache(_Remembering)


class _Typing(typing.Context):  # type: ignore[misc]
    def resolve_value_type(self, value: Any) -> Any:
        kind = super().resolve_value_type(value)
        return _remembering(kind.templates) if type(kind) is types.Function else kind


_typing = functools.cache(_Typing)


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimised only once its callees are inside, and with no round to prune reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # Copies run a third slower unless each callee is simplified before it is inlined.
        super()._optimize_functions(self._final_module)
        self._optimize_whole()

    def _optimize_whole(self, **tuning: Any) -> None:
        passes, builder = self._codegen._module_pass_manager(**tuning)
        passes.run(self._final_module, builder)


class _ScalarLibrary(_Library):
    def _optimize_final_module(self) -> None:
        self._optimize_whole(opt=2, loop_vectorize=False)


class _InlinedLibrary(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class Pipeline(compiler.Compiler):  # type: ignore[misc]
    library = _Library

    def __init__(self, _: Any, target: Any, *others: Any) -> None:
        super().__init__(_typing(), target, *others)
        self.state.targetctx = self.state.targetctx.subtarget(typing_context=_typing())

    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        manager.passes = [
            (LeanLowering if kind is NativeLowering else kind, purpose)
            for kind, purpose in manager.passes
            if kind not in _NEEDLESS
        ]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class ScalarPipeline(Pipeline):
    """For loops over a few axes, which gain nothing from being vectorised."""

    library = _ScalarLibrary


class InlinedPipeline(Pipeline):
    """For callees, which stay as LLVM's IR until a caller takes them in."""

    library = _InlinedLibrary
