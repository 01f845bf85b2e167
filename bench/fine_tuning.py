"""Twenty steps of AdamW with clipping and a warm-up, on the tiles and in torch.

    python -m bench.fine_tuning NAME PRECISION STATES.npz

goes on from the states after half of the steps, and prints the other losses.
"""

import json
import sys

import numpy as np
import torch

import tilesim as ts
from bench.architectures import VOCABULARY, built

STEPS, WARM_UP, RATE, DECAY, CLIP = 20, 5, 2e-3, 0.1, 0.5
LANGUAGE_MODELS = ("gpt2", "llama")


def task(name):
    """A module, its inputs and their target. GPT-2's head is tied, and its first layer frozen."""
    module, inputs = built(name)
    if name == "gpt2":
        module.model.transformer.h[0].requires_grad_(False)
    if name == "resnet":  # it has batch norms, and no dropout
        module.train()
    if name in LANGUAGE_MODELS:
        ids, mask = inputs
        return module, inputs, ids.roll(-1, 1).where(mask > 0, -100)
    return module, inputs, torch.randn(built(name)[0](*inputs).shape)


def rate(step):
    return RATE * min(1, (step + 1) / WARM_UP)


def step_of(name, precision):
    module, inputs, _ = task(name)
    loss = "cross-entropy" if name in LANGUAGE_MODELS else "mse"
    graph = ts.from_torch(module, *inputs)
    step = ts.training(graph, loss, "adamw", weight_decay=DECAY, clip_norm=CLIP)
    return ts.compile(step, ts.Target.named("mk2", tiles=16), precision=precision)


def losses_on_tiles(name, plan, steps):
    _, inputs, target = task(name)
    batch, losses = dict(zip(plan.inputs, (x.numpy() for x in (*inputs, target)))), []
    for step in steps:
        plan.set_state("learning_rate", rate(step))
        losses.append(float(plan.run(batch, allow_overflow=True)["loss"]))
    return losses


def losses_in_torch(name):
    module, inputs, target = task(name)
    optimizer, losses = torch.optim.AdamW(module.parameters(), weight_decay=DECAY), []
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = rate(step)
        optimizer.zero_grad()
        y = module(*inputs)
        if name in LANGUAGE_MODELS:
            loss = torch.nn.functional.cross_entropy(y.reshape(-1, VOCABULARY), target.ravel())
        else:
            loss = torch.nn.functional.mse_loss(y, target)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), CLIP)
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    name, precision, states = sys.argv[1:]
    plan = step_of(name, precision)
    for each, values in np.load(states).items():
        plan.set_state(each, values)
    print(json.dumps(losses_on_tiles(name, plan, range(STEPS // 2, STEPS))))
