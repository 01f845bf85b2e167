"""One step of an optimiser for one weight, by torch.optim's formulas and defaults.

The numbers that steer a step are tensors, so that a rate can change and a step can be skipped.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilesim.base.dtypes import FLOAT, HALF, INT32, DType
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.op import Composite, ViewOp
from tilesim.ops.elementwise.arithmetic import MULTIPLY_ADD
from tilesim.ops.elementwise.op import Scaling, formula_named
from tilesim.ops.elementwise.transcendental import sqrt
from tilesim.ops.normalization.moments import mixed, scaled
from tilesim.ops.operands import as_tensor
from tilesim.ops.stochastic_rounding import RoundedMultiplyAdd

MOMENTUM = 0.9
BETAS, EPSILON = (0.9, 0.999), 1e-8


@dataclass(frozen=True)
class Coefficient(ViewOp):
    """A number of the update. In a step that is skipped it is `idle`, which changes nothing."""

    idle: float

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def forward(self, layout: Layout) -> Layout:
        return layout

    def keeps_float(self, index: int) -> bool:
        return True


def coefficient(graph: Graph, value: Tensor | float, idle: float) -> Tensor:
    return Coefficient(idle)(as_tensor(graph, "optimizer", value, FLOAT))


@dataclass(frozen=True)
class Optimizer(Composite):
    """It takes a weight, its gradient, its `moments` and its coefficients, in that order.

    Then come a factor for the gradient if it `clips`, and one for the weight if it `decays`. Last,
    if there is one, is an int32 key: results in half are then rounded at random.
    """

    clips: bool
    decays: bool
    mixes_precisions = True
    moments, coefficients, decouples_decay = 0, 1, False

    def infer(self, weight: Tensor, grad: Tensor, *others: Tensor) -> list[Spec]:
        return [each.spec for each in (weight, *others[: self.moments])]

    def keeps_float(self, index: int) -> bool:
        return index >= 2 + self.moments

    def expand(self, weight: Tensor, grad: Tensor, *others: Tensor) -> list[Tensor]:
        own = self.moments + self.coefficients
        extras = iter(others[own:])
        key = others[-1] if others[-1].dtype == INT32 else None
        start = weight
        if self.clips:
            grad = _times(grad, next(extras), grad.dtype)
        if self.decays and self.decouples_decay:
            start = _times(weight, next(extras), FLOAT)
        elif self.decays:
            grad = Scaling(MULTIPLY_ADD, grad.dtype)(weight, next(extras), grad)
        direction, *moments = self.direction(grad, others[:own], key)
        return [_added(direction, others[own - 1], start, weight.dtype, key), *moments]

    def direction(self, grad: Tensor, own: Sequence[Tensor], key: Tensor | None) -> list[Tensor]:
        """What the last coefficient multiplies, and then the new moments."""
        return [grad]


@dataclass(frozen=True)
class Sgd(Optimizer):
    """Its coefficient is minus the rate."""


@dataclass(frozen=True)
class Momentum(Optimizer):
    """Its coefficients are the momentum, and minus the rate."""

    moments, coefficients = 1, 2

    def direction(self, grad: Tensor, own: Sequence[Tensor], key: Tensor | None) -> list[Tensor]:
        velocity, momentum, _ = own
        return [_added(velocity, momentum, grad, velocity.dtype, key, stream=1)] * 2


@dataclass(frozen=True)
class Adam(Optimizer):
    """Its coefficients are the betas, the square's correction, and minus the corrected rate."""

    moments, coefficients = 2, 4

    def keeps_float(self, index: int) -> bool:
        """The squares of gradients vanish in half."""
        return index >= 2

    def direction(self, grad: Tensor, own: Sequence[Tensor], key: Tensor | None) -> list[Tensor]:
        mean, square, beta1, beta2, correction, _ = own
        mean = scaled(grad, 1 - BETAS[0], _times(mean, beta1, FLOAT))
        squared = mixed("multiply", FLOAT, grad, grad)
        square = scaled(squared, 1 - BETAS[1], _times(square, beta2, FLOAT))
        return [mean / (sqrt(square * correction) + EPSILON), mean, square]


@dataclass(frozen=True)
class Adamw(Adam):
    decouples_decay = True


def adam_coefficients(rate: Tensor, powers: Sequence[Tensor]) -> list[Tensor]:
    """`powers` has each beta to the power of this step's number."""
    graph = rate.graph
    betas = [coefficient(graph, beta, 1) for beta in BETAS]
    correction = coefficient(graph, 1 / (1 - powers[1]), 1)
    return [*betas, correction, coefficient(graph, rate / (powers[0] - 1), 0)]


def _times(x: Tensor, factor: Tensor, dtype: DType) -> Tensor:
    return Scaling(formula_named("multiply"), dtype)(x, factor)


def _added(
    x: Tensor, factor: Tensor, plus: Tensor, dtype: DType, key: Tensor | None, stream: int = 0
) -> Tensor:
    if key is not None and dtype == HALF:
        return RoundedMultiplyAdd(MULTIPLY_ADD, HALF, stream)(x, factor, plus, key)
    return Scaling(MULTIPLY_ADD, dtype)(x, factor, plus)
