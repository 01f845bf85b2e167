"""What PyTorch's two exporters write loads, and equals ONNX Runtime.

Exporting is slow. Set TILESIM_EXPORTS to a folder to keep the files from run to run.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tilesim as ts

EXPORT = Path(__file__).with_name("architectures.py")
TEXT = ["bert", "gpt2", "llama", "llama_cache", "t5_encoder", "roberta", "distilbert", "deberta"]
IMAGES = ["dinov2", "unet", "vit", "swin", "convnext", "mobilenet"]
ARCHITECTURES = [*TEXT, "qwen2", "bart", "lstm", *IMAGES, "whisper_encoder", "clip"]


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_export_equals_onnx_runtime(name, exporter, tmp_path):
    path = Path(os.environ.get("TILESIM_EXPORTS", tmp_path), f"{name}-{exporter}.onnx")
    inputs = path.with_suffix(".npz")
    if not inputs.exists():
        subprocess.run([sys.executable, "-E", EXPORT, name, exporter, path, inputs], check=True)
    feeds = dict(np.load(inputs))
    results = ts.compile(ts.load(path)).run(feeds).values()
    wanted = onnxruntime.InferenceSession(path).run(None, feeds)
    for result, expected in zip(results, wanted, strict=True):
        assert result.shape == expected.shape
        assert np.abs(result - expected).max() <= 1e-3 * np.abs(expected).max()
