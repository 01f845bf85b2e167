"""Writes the exports that `test_parameters.py` reads, each with the losses that torch gets.

    python -E tests/tilesim/onnx/make_exports.py

It needs torch and onnxscript, which the tests do not.
"""

import json
from pathlib import Path

import onnx
import torch
from torch import nn


class Net(nn.Module):
    """Fresh norms and biases are equal, the head is tied, and the token is expanded."""

    def __init__(self, folds):
        super().__init__()
        self.token, self.heat = nn.Parameter(torch.randn(1, 1, 4)), nn.Parameter(torch.tensor(0.7))
        self.words, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.head.weight = self.words.weight
        self.first, self.second, self.dense = nn.LayerNorm(4), nn.LayerNorm(4), nn.Linear(4, 4)
        self.mix = nn.Conv1d(4, 4, 1)
        nn.init.zeros_(self.dense.bias)
        nn.init.zeros_(self.mix.bias)
        self.gain = nn.Parameter(torch.zeros(4)) if folds else None

    def forward(self, ids):
        x = torch.cat([self.token.expand(len(ids), -1, -1), self.words(ids)], 1)
        x = self.second(self.dense(self.mix(self.first(x))))
        return self.head(x if self.gain is None else x * (1 + self.gain)) * self.heat


def write(name, folds, dynamo):
    torch.manual_seed(0)
    net, ids = Net(folds).eval(), torch.tensor([[0, 3, 3], [4, 1, 2]])
    path = Path(__file__).with_name(f"{name}.onnx")
    torch.onnx.export(net, (ids,), path, input_names=["ids"], dynamo=dynamo, external_data=False)
    optimizer, losses = torch.optim.SGD(net.parameters(), 0.1), []
    for _ in range(4):
        optimizer.zero_grad()
        loss = (net(ids) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    model = onnx.load(path)
    for node in model.graph.node:  # stack traces hold the paths of one machine
        kept = {x.key: x.value for x in node.metadata_props if "stack_trace" not in x.key}
        onnx.helper.set_metadata_props(node, kept)
    trained = {"losses": losses, "dense.weight": net.dense.weight.tolist()}
    onnx.helper.set_model_props(model, {"torch": json.dumps(trained)})
    onnx.save(model, path)


if __name__ == "__main__":
    for exporter in ("dynamo", "torchscript"):
        write(exporter, False, exporter == "dynamo")
        write(f"{exporter}_folded", True, exporter == "dynamo")
