"""The gradients of a scatter, whichever way its index names places."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilesim.base.dtypes import FLOAT
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.indexing.masks import positions
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.axes import broadcast_to, reshape, zeros_like


class Places(NamedTuple):
    """Reading and writing at the places of one index."""

    gather: Callable[[Tensor], Tensor]
    scatter: Callable[[Tensor, Tensor, str], Tensor]  # of a table, updates and a reduction


def scatter_gradient(
    node: Node, grad: Tensor, of_table: bool, reduction: str, places: Places
) -> Tensor:
    """The node takes a table, an index and updates."""
    (table, _, updates), (result,) = node.inputs, node.outputs
    own = table if of_table else updates

    def at_own(x: Tensor) -> Tensor:
        return x if of_table else places.gather(x)

    def counted(in_table: Tensor, in_updates: Tensor) -> Tensor:
        return places.scatter(cast(in_table, FLOAT), cast(in_updates, FLOAT), "add")

    if reduction == "add":
        return at_own(grad)
    if reduction == "none" and of_table:
        return places.scatter(grad, zeros_like(updates), "none")
    if reduction == "none":  # an update that another overwrites has none
        numbers = reshape(positions(updates, updates.size), updates.shape)
        blank = broadcast_to(as_tensor(table.graph, "scatter", 0, numbers.dtype), table.shape)
        kept = places.scatter(blank, numbers, "none")
        return where(equal(places.gather(kept), numbers), places.gather(grad), 0)
    if reduction == "mul":  # zeros cannot be divided out, so they are counted
        is_zero = {x: equal(x, 0) for x in (table, updates)}
        factors = {x: where(is_zero[x], 1, x) for x in (table, updates)}
        product = grad * places.scatter(factors[table], factors[updates], "mul")
        zeros = at_own(counted(is_zero[table], is_zero[updates]))
        return where(zeros > is_zero[own], 0, at_own(product) / factors[own])
    in_table, in_updates = equal(table, result), equal(updates, places.gather(result))
    share = cast(grad / counted(in_table, in_updates), grad.dtype)  # among equal extremes
    return where(in_table if of_table else in_updates, at_own(share), 0)
