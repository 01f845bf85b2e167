"""Whose memory a tensor shows, and how many bytes are live along a list of ops.

This is for what must be judged before there are layouts. The allocator has the last word.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import ViewOp


def is_alias(node: Node) -> bool:
    """In place, such a node has no steps and no memory."""
    return isinstance(node.op, ViewOp) and node.op.only_aliases


class Owners:
    """A tensor owns its memory, unless it is made by a node that `shows` its inputs."""

    def __init__(self, nodes: Iterable[Node], shows: Callable[[Node], bool] = is_alias) -> None:
        self._shown: dict[Tensor, dict[Tensor, int]] = {}
        for node in filter(shows, nodes):
            (output,) = node.outputs
            dropped = max(sum(x.nbytes for x in node.inputs) - output.nbytes, 0)
            shown = self._shown[output] = {}
            for tensor in node.inputs:
                for owner, size in self[tensor].items():
                    shown[owner] = max(shown.get(owner, 0), size - dropped)

    def __getitem__(self, tensor: Tensor) -> Mapping[Tensor, int]:
        """Each owner, with the bytes of it that the tensor shows at least."""
        return self._shown.get(tensor, {tensor: tensor.nbytes})

    def of_all(self, tensors: Iterable[Tensor]) -> set[Tensor]:
        return {owner for tensor in tensors for owner in self[tensor]}


def live_bytes(lives: Iterable[tuple[int, int, int]], moments: int) -> Ints:
    """At each moment, given each tensor's first moment, its last and its bytes."""
    changes = np.zeros(moments + 1, np.int64)
    for first, last, size in lives:
        changes[first] += size
        changes[last + 1] -= size
    return np.cumsum(changes[:-1])
