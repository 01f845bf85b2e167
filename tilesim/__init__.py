"""Simulate tensor layouts, tile memory and cycles on a Graphcore-style IPU."""

from __future__ import annotations

import typing as _typing

from tilesim.base.errors import Error, OutOfMemoryError

if _typing.TYPE_CHECKING:
    from tilesim import extend, layouts, ops
    from tilesim.api import (
        Graph,
        Plan,
        Profile,
        Search,
        Strategy,
        Target,
        Tensor,
        compile,
        compile_together,
        fit,
        gradients,
        training,
    )
    from tilesim.formats.onnx import load, save
    from tilesim.formats.torch import from_torch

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
    "compile_together",
    "extend",
    "fit",
    "from_torch",
    "gradients",
    "layouts",
    "load",
    "ops",
    "save",
    "training",
]


def __getattr__(name: str) -> _typing.Any:
    """Names load on first use, so that `tilesim --help` and the pytest plugin need no Numba."""
    if name == "layouts":
        import tilesim.layouts

        return tilesim.layouts
    if name == "ops":
        import tilesim.ops

        return tilesim.ops
    if name == "extend":
        import tilesim.extend

        return tilesim.extend
    if name in ("load", "save"):
        import tilesim.formats.onnx

        return getattr(tilesim.formats.onnx, name)
    if name == "from_torch":
        import tilesim.formats.torch

        return tilesim.formats.torch.from_torch
    if name in __all__:
        import tilesim.api

        return getattr(tilesim.api, name)
    raise AttributeError(f"module 'tilesim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
