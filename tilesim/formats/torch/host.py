"""Ops that torch does while loading, since all their operands are known."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from tilesim.base.errors import Error
from tilesim.formats.torch import nodes
from tilesim.formats.torch.aliases import Alias
from tilesim.formats.torch.arrays import without_repeats
from tilesim.formats.torch.call import FILLS
from tilesim.formats.torch.known import Known
from tilesim.formats.torch.quiet import first_line
from tilesim.passes.fold_constants import FOLDED_ELEMENTS

# The first depends on how its operand lies, and the others have only shapes in torch.
NEVER_WORKED_OUT = ("as_strided", "tilesim.spline_basis", "tilesim.spline_weighting")


def may_be_worked_out(node: Node) -> bool:
    name = nodes.table_name(node.target)
    if name in FILLS or name in NEVER_WORKED_OUT or name in nodes.TRACKS_STATISTICS:
        return False
    return torch.Tag.nondeterministic_seeded not in node.target.tags


def suits_the_host(node: Node, operands: Sequence[Known]) -> bool:
    """A large result of small operands is left to the tiles, which then need not hold it."""
    if not may_be_worked_out(node):
        return False
    example = node.meta.get("val")
    if not operands or not torch.is_tensor(example) or not nodes.is_static(example):
        return True
    if nodes.storage_of(example) == nodes.storage_of(nodes.first_example(node)):
        return True
    held = sum(without_repeats(x.values).numel() for x in operands)
    return bool(example.numel() <= max(FOLDED_ELEMENTS, held))


def in_torch(
    node: Node, args: Sequence[Any], kwargs: Mapping[str, Any], read: Callable[[Alias], Any]
) -> Any:
    def real(x: Any) -> Any:
        if not isinstance(x, Alias):
            return torch.device("cpu") if isinstance(x, torch.device) else x
        values = read(x).values
        if nodes.written_by(node) is not None:
            return values.clone(memory_format=torch.contiguous_format)
        return values.detach()  # a tensor of its own, for the ops that change a shape in place

    # The operands may not lie as those that were traced.
    is_view = node.target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
    op = torch.ops.aten.reshape.default if is_view else node.target
    args, kwargs = map_aggregate((args, kwargs), real)
    try:
        results = op(*args, **kwargs)
    except (RuntimeError, IndexError, ValueError) as cause:
        raise Error(first_line(cause)) from None
    return map_aggregate(results, lambda x: Known(x) if torch.is_tensor(x) else x)
