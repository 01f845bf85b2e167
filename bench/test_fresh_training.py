"""Freshly initialised networks, from both of PyTorch's exporters, train as they do in torch.

Exporting is slow. Set TILESIM_EXPORTS to a folder to keep the files from run to run.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilesim as ts

SCRIPT = Path(__file__).with_name("torch_training.py")
NETWORKS = ["bert", "gemma", "t5_encoder", "swin", "weight_normed", "vit", "gpt2", "unet"]
CHIP, RATE = ts.Target.named("mk2", tiles=16), 1e-3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Path(os.environ.get("TILESIM_EXPORTS") or tmp_path_factory.mktemp("exports"))


def step_of(path):
    """The export as it is, or else as the refusal says."""
    try:
        return ts.training(ts.load(path), "mse", "adam", RATE)
    except ts.Error as refusal:
        assert "optimize=False" in str(refusal) and "do_constant_folding=False" in str(refusal)
        print(refusal)
    return ts.training(ts.load(path.with_stem(f"{path.stem}-unfolded")), "mse", "adam", RATE)


@pytest.mark.parametrize(("precision", "tolerance"), [("model", 1e-3), ("half", 0.02)])
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", NETWORKS)
def test_twenty_steps_follow_torch(name, exporter, precision, tolerance, folder):
    if not (folder / f"{name}.npz").exists():
        subprocess.run([sys.executable, "-E", SCRIPT, name, folder], check=True)
    saved = dict(np.load(folder / f"{name}.npz"))
    step = step_of(folder / f"{name}-{exporter}.onnx")
    plan = ts.compile(step, CHIP, precision=precision)
    feeds = {each: saved[each] for each in plan.inputs}
    losses = [float(plan.run(feeds, allow_overflow=True)["loss"]) for _ in saved["losses"]]
    print(f"worst error {np.abs(losses / saved['losses'] - 1).max():.1e}")
    np.testing.assert_allclose(losses, saved["losses"], rtol=tolerance)
    trained = set(plan.weights())
    assert [names for names in saved["trained"] if trained.isdisjoint(names.split())] == []
    assert len(trained) == len(saved["trained"])
