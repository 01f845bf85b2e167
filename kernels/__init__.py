"""Numba vertices over raw arrays. The names here are for writing a vertex of your own."""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def _give_way() -> bool:
    """To a Python that is started in a checkout, this folder hides the `kernels` of PyPI.

    Transformers needs that one, so it takes this module's place.
    """
    for folder in sys.path:
        spec = PathFinder.find_spec(__name__, [folder])
        if spec and spec.loader and not _is_ours(spec.origin):
            sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return True
    return False


def _is_ours(origin: str | None) -> bool:
    return origin is not None and Path(origin).with_name("launching.py").exists()


if __name__ != "kernels" or not _give_way():
    from tilesim.kernels.intrinsics import read, write
    from tilesim.kernels.launching import fault, vertex

__all__ = ["fault", "read", "vertex", "write"]
