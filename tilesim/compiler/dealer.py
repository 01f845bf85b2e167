"""The user's arrays dealt out to the members, and the members' arrays put together again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.base.limits import Shape
from tilesim.base.options import Options
from tilesim.graph.spread import Spread


class Dealer:
    def __init__(self, spread: Spread, options: Options) -> None:
        self._spread, self._options = spread, options
        self._ranks = range(options.tensor_parallel)
        self._own_axes = int(options.micro_batches is not None)  # that lead in a member's arrays

    def inputs(self, arrays: Mapping[str, Array]) -> list[dict[str, Array]]:
        """For each member."""
        members: list[dict[str, Array]] = [{} for _ in range(self._options.members)]
        for name, array in arrays.items():
            replicas = (
                [array]
                if self._options.replicas is None
                else [array[k, ...] for k in range(len(array))]
            )
            shares = (x for each in replicas for x in self.shares(name, each, self._own_axes))
            for own, share in zip(members, shares):
                own[name] = share
        return members

    def output(self, name: str, members: Sequence[Mapping[str, Array]], shape: Shape) -> Array:
        """`shape` has the leading axes."""
        if len(members) == 1:
            return members[0][name].reshape(shape)
        share, own = self._spread.outputs.get(name), shape[self._options.replicas is not None :]
        replicas = []
        for replica in range(self._options.replicas or 1):
            arrays = [members[member][name] for member in self.members_of(replica)]
            if share is None:
                replicas.append(arrays[0])
            else:
                led = share.behind(self._own_axes)
                replicas.append(led.joined([x.reshape(led.shape(own)) for x in arrays], own))
        return np.stack(replicas).reshape(shape)

    def members_of(self, replica: int) -> list[int]:
        return [replica * len(self._ranks) + rank for rank in self._ranks]

    def shares(self, name: str, array: Array, leading: int = 0) -> list[Array]:
        """Of an input or a state, for each member of one replica."""
        if name not in self._spread.sources:
            return [np.require(array, requirements=["C", "A"])] * len(self._ranks)
        share = self._spread.sources[name][0].behind(leading)
        return [np.ascontiguousarray(share.taken(array, rank)) for rank in self._ranks]

    def whole_shape(self, name: str, own: Shape) -> Shape:
        return self._spread.sources[name][1] if name in self._spread.sources else own

    def whole(self, name: str, shares: Sequence[Array]) -> Array:
        """The inverse of `shares`, for a state."""
        if name not in self._spread.sources:
            return shares[0]
        share, shape = self._spread.sources[name]
        return share.joined(shares, shape)
