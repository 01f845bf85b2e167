"""The builder of an ONNX model's graph, which can also read the tensors that nodes hold."""

from __future__ import annotations

from tilesim.formats.graph_builder import GraphBuilder
from tilesim.formats.onnx.weights import Weights


class Building(GraphBuilder):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = weights

    def another(self) -> Building:
        """For the body of a loop."""
        inner = Building(self.weights)
        inner.narrowed = self.narrowed
        return inner
