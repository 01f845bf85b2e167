"""Simulate tensor layouts, tile memory and cycles on a Graphcore-style IPU."""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from tilesim.errors import Error, OutOfMemoryError

if _typing.TYPE_CHECKING:
    from tilesim import extend, layouts, ops
    from tilesim.compiler.plan import Plan, compile
    from tilesim.formats.onnx import load, save
    from tilesim.graph.graph import Graph, Tensor
    from tilesim.hardware.target import Target
    from tilesim.passes.gradients import gradients
    from tilesim.program.profile import Profile
    from tilesim.strategies.custom import Strategy
    from tilesim.strategies.search.search import Search

# Names load on first use, so that `tilesim --help` and the pytest plugin need no Numba.
_HOMES = {
    "Graph": "graph.graph",
    "Plan": "compiler.plan",
    "Profile": "program.profile",
    "Search": "strategies.search.search",
    "Strategy": "strategies.custom",
    "Target": "hardware.target",
    "Tensor": "graph.graph",
    "compile": "compiler.plan",
    "gradients": "passes.gradients",
    "load": "formats.onnx",
    "save": "formats.onnx",
}

__all__ = [
    "Error",
    "Graph",
    "OutOfMemoryError",
    "Plan",
    "Profile",
    "Search",
    "Strategy",
    "Target",
    "Tensor",
    "compile",
    "extend",
    "gradients",
    "layouts",
    "load",
    "ops",
    "save",
]


def __getattr__(name: str) -> _typing.Any:
    if name in _HOMES:
        return getattr(_importlib.import_module(f"tilesim.{_HOMES[name]}"), name)
    if name in __all__:
        return _importlib.import_module(f"tilesim.{name}")
    raise AttributeError(f"module 'tilesim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
