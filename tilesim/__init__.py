"""Simulate tensor layouts, tile memory and cycles on a Graphcore-style IPU."""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from tilesim.errors import Error, OutOfMemoryError

if _typing.TYPE_CHECKING:
    from tilesim import extend, layouts, ops
    from tilesim.compiler.plan import Plan, compile
    from tilesim.device.profile import Profile
    from tilesim.device.target import Target
    from tilesim.formats.onnx import load, save
    from tilesim.graph.graph import Graph, Tensor
    from tilesim.ops.backward import gradients
    from tilesim.strategies.custom import Strategy
    from tilesim.strategies.search import Search

# Names load on first use, so that `tilesim --help` and the pytest plugin need no Numba.
_HOMES = {
    "Graph": "graph.graph",
    "Plan": "compiler.plan",
    "Profile": "device.profile",
    "Search": "strategies.search",
    "Strategy": "strategies.custom",
    "Target": "device.target",
    "Tensor": "graph.graph",
    "compile": "compiler.plan",
    "gradients": "ops.backward",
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
