"""PyTorch modules and Hugging Face models in; see docs/torch.md.

Importing this package imports neither library.
"""

from __future__ import annotations

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from tilesim.base.errors import Error
from tilesim.graph.graph import Graph

if TYPE_CHECKING:
    from tilesim.formats.torch.pretrained_model import Pretrained

__all__ = ["from_torch", "is_module", "pretrained"]


def _require_installed(what: str, *packages: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise Error(
            f"{what} needs {' and '.join(missing)}; install tilesim with its extra `torch`,"
            " as in: pip install '.[torch]'"
        )


def from_torch(module: Any, /, *args: Any, **kwargs: Any) -> Graph:
    """The graph of `module(*args, **kwargs)`. Tensors among the arguments become its inputs."""
    _require_installed("from_torch", "torch")
    from tilesim.formats.torch.loader import load_module

    return load_module(module, args, kwargs)


def pretrained(name: str) -> Pretrained:
    """A model on the Hugging Face hub or in a folder. Only its configuration is read."""
    _require_installed(f"hf:{name}", "torch", "transformers")
    from tilesim.formats.torch.hub import locate

    source = locate(name)  # a wrong name need not wait for the imports
    from tilesim.formats.torch.pretrained_model import Pretrained

    return Pretrained(source, f"hf:{name}")


def is_module(candidate: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(candidate, torch.nn.Module)
