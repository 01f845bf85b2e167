"""Make a step of training fit for half precision, while it is still in float32.

The backward pass starts from a scale in place of 1, which keeps small gradients from vanishing.
The scale follows the gradients' norm, and a step in which that overflows changes nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tilesim.base.dtypes import FLOAT
from tilesim.graph.context import Context
from tilesim.graph.graph import Graph, Training
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.comparisons import clip, minimum, where
from tilesim.ops.elementwise.half_formulas import UNSCALE
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.loops.updates import Averaged
from tilesim.ops.optimizers import Coefficient
from tilesim.passes.optimizer_step import gradient_norm, new_state
from tilesim.passes.rewriter import Rewriter, Rewritten

LOSS_SCALE = "loss_scale"
FIRST_SCALE, LARGEST_SCALE = 2.0**10, 2.0**40
# The scaled norm is steered between these. No element can be larger than it.
LOW_NORM, HIGH_NORM = 2.0**8, 2.0**12
MOST_GROWTH, BACKOFF = 2.0**8, 2.0**-4
# After an overflow the scale stays below a ceiling, which doubles in a thousand steps.
CEILING_GROWTH = 2 ** (1 / 1000)
UPDATE = Context("update/", "update")


@dataclass(frozen=True)
class Unscale(Composite):
    """A gradient in float32, times the inverse scale. That is 0 in a step which is skipped."""

    mixes_precisions = True

    def keeps_float(self, index: int) -> bool:
        return index == 1

    def expand(self, grad: Tensor, inverse: Tensor) -> Tensor:
        return Elementwise(UNSCALE, FLOAT)(grad, inverse)


def scale_loss(graph: Graph) -> Rewritten:
    if graph.training is None or not any(_is_float_mean(node) for node in graph.nodes):
        return Rewritten.unchanged(graph)
    return _Scaler(graph, graph.training).rewritten()


def _is_float_mean(node: Node | None) -> bool:
    return node is not None and isinstance(node.op, Averaged) and node.outputs[0].dtype == FLOAT


class _Scaler:
    def __init__(self, graph: Graph, training: Training) -> None:
        self._old, self._training, self._rewriter = graph, training, Rewriter(graph)
        self._graph = self._rewriter.graph
        self._means = [node for node in graph.nodes if isinstance(node.op, Averaged)]
        self._scale = new_state(self._graph, LOSS_SCALE, (), FLOAT, FIRST_SCALE)
        self._graph.training = training._replace(loss_scale=self._scale.name)

    def rewritten(self) -> Rewritten:
        rewriter = self._rewriter
        for entry in rewriter.entries():
            if not isinstance(entry, Node):
                self._source(entry)
            elif entry.order <= self._means[-1].order:
                rewriter.keep(entry)
                if entry is self._means[-1]:
                    self._check_gradients()
            else:
                with self._graph.within(replace(entry.context, prefix=f"{entry.outputs[0].name}/")):
                    rewriter.replace(entry, self._in_update(entry))
        return rewriter.finish()

    def _source(self, tensor: Tensor) -> None:
        if tensor.name == self._training.seed and tensor.dtype == FLOAT:
            self._rewriter.tensors[tensor] = self._scale
        else:
            self._rewriter.keep(tensor)

    def _check_gradients(self) -> None:
        graph, scale = self._graph, self._scale
        grads = {self._weight_of(x): self._rewriter.tensors[x.outputs[0]] for x in self._means}
        ceiling = new_state(graph, f"{scale.name}/ceiling", (), FLOAT, LARGEST_SCALE)
        with graph.within(UPDATE):
            norm = gradient_norm(grads)
            with graph.serving(next(iter(grads))):
                self._is_finite = norm < math.inf
                self._inverse = where(self._is_finite, 1 / scale, 0)
                change = minimum(clip(norm, LOW_NORM, HIGH_NORM) / norm, MOST_GROWTH)
                raised = minimum(ceiling * CEILING_GROWTH, LARGEST_SCALE)
                next_ceiling = where(self._is_finite, raised, scale * BACKOFF)
                next_scale = where(self._is_finite, minimum(scale * change, raised), next_ceiling)
                graph.update(ceiling, next_ceiling)
                graph.update(scale, next_scale)

    def _weight_of(self, mean: Node) -> Tensor:
        """Its gradient has just been aligned to it."""
        align = mean.inputs[0].producer
        assert align is not None
        return self._rewriter.tensors[align.inputs[1]]

    def _in_update(self, node: Node) -> list[Tensor]:
        inputs = self._rewriter.inputs_of(node)
        if isinstance(node.op, Coefficient):
            return [node.op(where(self._is_finite, inputs[0], node.op.idle))]
        for index, old in enumerate(node.inputs):
            if _is_float_mean(old.producer):
                inputs[index] = Unscale()(inputs[index], self._inverse)
        return list(node.op.apply(*inputs))
