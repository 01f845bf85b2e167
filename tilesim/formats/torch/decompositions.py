"""An op that the table lacks, as simpler ops by torch's own definition of it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from tilesim.formats.torch.refusals import Unsupported


def has_decomposition(op: Any) -> bool:
    implicit = torch._C.DispatchKey.CompositeImplicitAutograd
    return op in decomposition_table or op.has_kernel_for_dispatch_key(implicit)


def decomposed(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.fx.GraphModule:
    """It takes the tensors among the arguments, in order. Those given here lie on meta."""
    if not has_decomposition(op):
        raise Unsupported
    leaves, structure = pytree.tree_flatten((args, kwargs))
    described = tuple(_Like((x.shape, x.dtype)) if torch.is_tensor(x) else x for x in leaves)
    return _traced(op, described, tuple(map(type, leaves)), structure)


class _Like(tuple[Any, Any]):
    """A tensor's shape and dtype."""


@functools.lru_cache(maxsize=256)
def _traced(
    op: Any, leaves: tuple[Any, ...], types: tuple[type, ...], structure: Any
) -> torch.fx.GraphModule:
    """`types` keeps the cache from taking 1 for 1.0."""

    def call(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        filled = [next(given) if isinstance(x, _Like) else x for x in leaves]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        result = decomposition_table.get(op, op)(*args, **kwargs)
        return list(result) if isinstance(result, tuple) else result

    # Memory that is never touched costs nothing.
    examples = [torch.empty(x[0], dtype=x[1]) for x in leaves if isinstance(x, _Like)]
    try:
        with torch.no_grad():
            traced = make_fx(call, tracing_mode="fake")(*examples)
    except Exception as cause:
        raise Unsupported from cause
    if any(node.target is op for node in traced.graph.nodes):
        raise Unsupported
    return traced
