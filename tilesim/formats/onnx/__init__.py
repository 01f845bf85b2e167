"""ONNX models in and out; see docs/onnx.md."""

from tilesim.formats.onnx.inputs import input_shapes
from tilesim.formats.onnx.loader import load
from tilesim.formats.onnx.model_files import read_model
from tilesim.formats.onnx.saver import save
from tilesim.formats.onnx.weights import external_files

__all__ = ["external_files", "input_shapes", "load", "read_model", "save"]
