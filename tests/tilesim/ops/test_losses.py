"""What the losses refuse, and ONNX's batch norm in training. `test_gradients` has their values."""

import numpy as np
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import SMALL, agreeing, floats, model_of, node
from tilesim import ops


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_is_refused_at_run(label):
    g = ts.Graph()
    logits, labels = g.input("x", (2, 2, 3), "float32"), g.input("labels", (2, 2), "int32")
    g.output("loss", ops.cross_entropy(logits, labels))
    with pytest.raises(ts.Error, match=rf"cross_entropy.*'labels' holds {label} at \[1, 0\]"):
        ts.compile(g, SMALL).run({"x": floats(2, 2, 3), "labels": [[0, 1], [label, 2]]})


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.mse_loss(x, np.ones(3)), r"target .* has shape \(3,\)"),
        (lambda x: ops.cross_entropy(x, x[:, 0]), r"float32 .* must be integers of shape \(2,\)"),
        (lambda x: ops.cross_entropy(x, [0, 1, 2]), r"must be integers of shape \(2,\)"),
        (lambda x: ops.cross_entropy(x[:, :0], [0, 0]), "one class or more"),
        (lambda x: ops.batch_norm_training(x, [1, 1], [0, 0, 0]), r"scale has shape \(2,\)"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (2, 3), "float32"))


def test_onnx_batch_normalization_in_training_mode():
    feeds = {"x": floats(2, 3, 4), **dict(zip("sbmv", abs(floats(4, 3))))}
    norm = node("BatchNormalization", "x s b m v", "y m2 v2", training_mode=1, momentum=0.7)
    agreeing(model_of([norm], feeds, outputs="y m2 v2"), **feeds)
