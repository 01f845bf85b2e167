"""ONNX models in and out; see docs/onnx.md."""

from tilesim.formats.onnx.inputs import input_shapes
from tilesim.formats.onnx.loading import load
from tilesim.formats.onnx.saving import save

__all__ = ["input_shapes", "load", "save"]
