"""One step of an optimiser for one weight, by torch.optim's formulas and defaults."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.base.dtypes import FLOAT
from tilesim.graph.tensor import Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.transcendental import sqrt
from tilesim.ops.normalization.moments import mixed, scaled

MOMENTUM = 0.9
BETAS, EPSILON = (0.9, 0.999), 1e-8


@dataclass(frozen=True)
class Sgd(Composite):
    rate: float
    mixes_precisions = True

    def expand(self, weight: Tensor, grad: Tensor) -> Tensor:
        return scaled(grad, -self.rate, weight)


@dataclass(frozen=True)
class Momentum(Composite):
    rate: float
    mixes_precisions = True

    def expand(self, weight: Tensor, grad: Tensor, velocity: Tensor) -> list[Tensor]:
        velocity = scaled(velocity, MOMENTUM, grad)
        return [scaled(velocity, -self.rate, weight), velocity]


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
        mean = scaled(grad, 1 - BETAS[0], scaled(mean, BETAS[0]))
        square = scaled(
            mixed("multiply", FLOAT, grad, grad), 1 - BETAS[1], scaled(square, BETAS[1])
        )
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
