"""Speeds that whole networks reached on a real chip, in half with half partials.

The figures are Graphcore's and ByteDance's, from graphcore/PopRT's benchmarks and
bytedance/ByteMLPerf's IPU reports. Neither gives the clock: a C600 at 1.5 GHz is presumed.
"""

from typing import NamedTuple

import tilesim as ts
from tilesim.workloads import WORKLOADS


class Measured(NamedTuple):
    network: str
    workload: str
    dims: dict
    memory_proportion: float
    items_a_second: int

    @property
    def seconds(self):
        return self.dims["batch"] / self.items_a_second

    def profile(self, strategy="unwind"):
        graph = WORKLOADS[self.workload](**self.dims)
        options = {"precision": "half", "partials": "half"}
        return ts.compile(
            graph, "c600", strategy, memory_proportion=self.memory_proportion, **options
        ).profile


INFERENCE = [
    Measured("ResNet-50", "resnet50", {"batch": 4}, 0.6, 7062),
    Measured("ResNet-50", "resnet50", {"batch": 80}, 0.6, 15_541),
    Measured("BERT-base", "bert", {"batch": 16}, 0.4, 4817),
    Measured("BERT-large", "bert", {"batch": 18, "layers": 24, "hidden": 1024}, 0.15, 1473),
    Measured("ViT-B/16", "vit", {"batch": 8}, 1.0, 2600),
]
