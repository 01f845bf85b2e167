"""One step of an optimiser for one weight, by torch.optim's formulas and defaults."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.dtypes import FLOAT
from tilesim.graph.tensor import Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.transcendental import sqrt
from tilesim.ops.normalization.moments import mixed
from tilesim.ops.operands import as_tensor

MOMENTUM = 0.9
BETAS, EPSILON = (0.9, 0.999), 1e-8


def _plus_scaled(x: Tensor, y: Tensor, factor: float) -> Tensor:
    """`x + factor * y`. The factor is a float32, since half would lose a small one."""
    return mixed("multiply_add", x.dtype, y, as_tensor(x.graph, "optimizer", factor, FLOAT), x)


@dataclass(frozen=True)
class Sgd(Composite):
    rate: float
    mixes_precisions = True

    def expand(self, weight: Tensor, grad: Tensor) -> Tensor:
        return _plus_scaled(weight, grad, -self.rate)


@dataclass(frozen=True)
class Momentum(Composite):
    rate: float
    mixes_precisions = True

    def expand(self, weight: Tensor, grad: Tensor, velocity: Tensor) -> list[Tensor]:
        velocity = _plus_scaled(grad, velocity, MOMENTUM)
        return [_plus_scaled(weight, velocity, -self.rate), velocity]


@dataclass(frozen=True)
class Adam(Composite):
    """`decays` has each beta to the power of this step's number."""

    rate: float
    mixes_precisions = True

    def keeps_float(self, index: int) -> bool:
        """The squares of gradients vanish in half."""
        return index >= 2

    def expand(
        self, weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor, *decays: Tensor
    ) -> list[Tensor]:
        mean = _plus_scaled(mean * BETAS[0], grad, 1 - BETAS[0])
        square = _plus_scaled(square * BETAS[1], mixed("multiply", FLOAT, grad, grad), 1 - BETAS[1])
        step = mean / (sqrt(square / (1 - decays[1])) + EPSILON)
        size = -self.rate / (1 - decays[0])
        return [mixed("multiply_add", weight.dtype, step, size, weight), mean, square]


@dataclass(frozen=True)
class Decay(Composite):
    """Adam's next power of a beta, in float32 under any precision."""

    beta: float

    def keeps_float(self, index: int) -> bool:
        return True

    def expand(self, power: Tensor) -> Tensor:
        return power * self.beta
