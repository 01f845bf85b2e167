"""ONNX models in and out; see docs/onnx.md."""

from tilesim.formats.onnx.inputs import input_shapes
from tilesim.formats.onnx.loading import load
from tilesim.formats.onnx.reading import external_files
from tilesim.formats.onnx.saving import save

__all__ = ["external_files", "input_shapes", "load", "save"]
