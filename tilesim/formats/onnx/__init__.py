"""ONNX models in and out; see docs/onnx.md."""

from tilesim.formats.onnx.inputs import input_shapes
from tilesim.formats.onnx.loading import load
from tilesim.formats.onnx.reading import read_model
from tilesim.formats.onnx.saving import save
from tilesim.formats.onnx.weights import external_files

__all__ = ["external_files", "input_shapes", "load", "read_model", "save"]
