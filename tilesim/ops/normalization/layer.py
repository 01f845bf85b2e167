"""Layer normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.base import dtypes, limits
from tilesim.base.dtypes import FLOAT
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.normalization.moments import affine, standardized
from tilesim.ops.operands import as_tensor, broadcast_shape, common_dtype, require_float, tensor
from tilesim.ops.views.axes import distinct_axes


@dataclass(frozen=True)
class LayerNorm(Composite):
    """Its inputs are `x`, then the scale and the bias if it has them."""

    axes: tuple[int, ...]
    epsilon: float
    scaled: bool
    biased: bool
    shares_code = True

    def infer(self, *inputs: Tensor) -> Spec:
        return Spec(broadcast_shape(self.name, *inputs), common_dtype(self.name, *inputs))

    def expand(self, x: Tensor, *given: Tensor) -> Tensor:
        y = standardized(x, self.axes, self.epsilon).values
        scale, bias = given[0] if self.scaled else None, given[-1] if self.biased else None
        return affine(y, scale, bias, common_dtype(self.name, x, *given))


def layer_norm(
    x: Tensor,
    scale: Any = None,
    bias: Any = None,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Zero mean and unit variance over `axis`, worked out in float32."""
    name = "layer_norm"
    require_float(name, x=tensor(name, x))
    axes = distinct_axes(name, axis, x.ndim)
    dtypes.converted(limits.real(epsilon, f"{name}: epsilon"), FLOAT, f"{name}: epsilon")
    given = [each for each in (scale, bias) if each is not None]
    graph, dtype = graph_of(name, x, *given), common_dtype(name, x, *given)
    op = LayerNorm(axes, float(epsilon), scale is not None, bias is not None)
    return op(x, *(as_tensor(graph, name, each, dtype) for each in given))
