"""Group and instance normalisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.normalization.moments import affine, standardized
from tilesim.ops.normalization.norms import checked_float
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.views.axes import reshape

__all__ = ["group_norm", "group_norm_with_statistics", "instance_norm"]


@dataclass(frozen=True)
class GroupNorm(Composite):
    """It takes `x`, then the scale and the bias if it has them."""

    groups: int
    epsilon: float
    scaled: bool
    biased: bool
    gives_statistics: bool = False
    shares_code = True

    def infer(self, x: Tensor, *given: Tensor) -> list[Spec]:
        statistic = Spec((x.shape[0], self.groups), FLOAT)
        return [x.spec, statistic, statistic] if self.gives_statistics else [x.spec]

    def expand(self, x: Tensor, *given: Tensor) -> list[Tensor]:
        batch, members = x.shape[0], x.shape[1] // self.groups
        grouped = reshape(x, (batch, self.groups, members, *x.shape[2:]))
        y, mean, inverse = standardized(grouped, tuple(range(2, grouped.ndim)), self.epsilon)
        by_channel = [reshape(each, each.shape + (1,) * (x.ndim - 2)) for each in given]
        scale = by_channel[0] if self.scaled else None
        bias = by_channel[-1] if self.biased else None
        outputs = [affine(reshape(y, x.shape), scale, bias, x.dtype)]
        if self.gives_statistics:
            outputs += [reshape(each, (batch, self.groups)) for each in (mean, inverse)]
        return outputs


@dataclass(frozen=True)
class InstanceNorm(GroupNorm):
    """Each channel is a group."""


def group_norm(
    x: Tensor, groups: int, scale: Any = None, bias: Any = None, epsilon: float = 1e-5
) -> Tensor:
    """Zero mean and unit variance in each run of channels of each sample of [N, C, ...]."""
    return _normalized("group_norm", GroupNorm, x, groups, scale, bias, epsilon)[0]


def group_norm_with_statistics(
    x: Tensor, groups: int, scale: Any = None, bias: Any = None, epsilon: float = 1e-5
) -> tuple[Tensor, ...]:
    """`group_norm`, then the mean and the inverse deviation, each [N, groups] in float32."""
    return _normalized("group_norm", GroupNorm, x, groups, scale, bias, epsilon, True)


def instance_norm(x: Tensor, scale: Any = None, bias: Any = None, epsilon: float = 1e-5) -> Tensor:
    """Zero mean and unit variance in each channel of each sample of [N, C, ...]."""
    groups = max(_channels("instance_norm", x), 1)
    return _normalized("instance_norm", InstanceNorm, x, groups, scale, bias, epsilon)[0]


def _channels(name: str, x: Tensor) -> int:
    require_float(name, x=tensor(name, x))
    if x.ndim < 2:
        raise Error(f"{name}: {x.name!r} has shape {x.shape}; it must be [N, C, ...]")
    return x.shape[1]


def _normalized(
    name: str,
    kind: type[GroupNorm],
    x: Tensor,
    groups: int,
    scale: Any,
    bias: Any,
    epsilon: float,
    gives_statistics: bool = False,
) -> tuple[Tensor, ...]:
    channels, groups = _channels(name, x), limits.integer(groups, f"{name}: groups", 1)
    if channels % groups:
        raise Error(f"{name}: groups={groups} must divide the channels of {x.name!r} {x.shape}")
    epsilon = checked_float(name, "epsilon", epsilon)
    graph, operands = graph_of(name, x, scale, bias), []
    for role, given in (("scale", scale), ("bias", bias)):
        if given is not None:
            operands.append(each := as_tensor(graph, name, given, x.dtype))
            require_float(name, **{role: each})
            if each.shape != (channels,):
                raise Error(f"{name}: {role} has shape {each.shape}; it needs axis 1 of {x.shape}")
    op = kind(groups, epsilon, scale is not None, bias is not None, gives_statistics)
    return op.apply(x, *operands)
