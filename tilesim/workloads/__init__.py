"""Built-in models. Each is a function from whole-number dims to a graph, as a user's would be."""

from __future__ import annotations

from collections.abc import Callable

import tilesim as ts
from tilesim.workloads import images, llama, message_passing, models, networks, splines

WORKLOADS: dict[str, Callable[..., ts.Graph]] = {
    "image-pipeline": images.image_pipeline,
    "remap-fanout": images.remap_fanout,
    "spline-weighting": splines.spline_weighting,
    "spline-conv": splines.spline_conv,
    "message-passing": message_passing.message_passing,
    "remap-training": networks.remap_training,
    "mlp-training": networks.mlp_training,
    "attention": networks.attention,
    "resnet-block": networks.resnet_block,
    "resnet50": models.resnet50,
    "bert": models.bert,
    "gpt2": models.gpt2,
    "vit": models.vit,
    "llama": llama.llama,
}
