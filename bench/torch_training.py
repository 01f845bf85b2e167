"""Export a freshly initialised network in several ways, and train it in torch.

    python bench/torch_training.py NAME FOLDER

It runs as a script for the reason that `architectures.py` gives.
"""

import copy
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from architectures import ARCHITECTURES, DECODER, EAGER, Called, text
from torch import nn

STEPS, RATE = 20, 1e-3
EXPORTS = {
    "dynamo": {"dynamo": True},
    "dynamo-unfolded": {"dynamo": True, "optimize": False},
    "torchscript": {"dynamo": False},
    "torchscript-unfolded": {"dynamo": False, "do_constant_folding": False},
}


def weight_normed():
    normed = nn.utils.parametrizations.weight_norm
    layers = normed(nn.Conv1d(3, 8, 3)), nn.Tanh(), normed(nn.Linear(6, 12)), nn.LayerNorm(12)
    return Called(nn.Sequential(*layers), lambda model, x: model(x)), (torch.randn(4, 3, 8),)


NETWORKS = {
    **ARCHITECTURES,
    "gemma": text("GemmaForCausalLM", **DECODER, **EAGER, head_dim=8, pad_token_id=0),
    "weight_normed": weight_normed,
}


def main(name, folder):
    torch.manual_seed(0)
    module, inputs = NETWORKS[name]()
    names = [f"x{number}" for number in range(len(inputs))]
    for way, keywords in EXPORTS.items():
        path = folder / f"{name}-{way}.onnx"
        fresh = copy.deepcopy(module).eval()
        torch.onnx.export(fresh, inputs, path, input_names=names, verbose=False, **keywords)

    def result():
        found = module.eval()(*inputs)
        return found[0] if isinstance(found, tuple) else found

    target, losses = torch.randn_like(result()), []
    optimizer = torch.optim.Adam(module.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(result(), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    # A tied parameter has several names, and either exporter may choose any.
    aliases = {}
    for path, parameter in module.named_parameters(remove_duplicate=False):
        if parameter.grad is not None:
            aliases.setdefault(id(parameter), []).append(path)
    np.savez(
        folder / f"{name}.npz",
        **{name: x.numpy() for name, x in zip(names, inputs)},
        target=target.numpy(),
        losses=losses,
        trained=[" ".join(each) for each in aliases.values()],
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1], Path(sys.argv[2]))
