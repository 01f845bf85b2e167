"""PopART's builder copies the raw bytes of small types into a field that ONNX fills by element.

So uint8 [1, 1] is stored as [257, 0]. The field has a word for each element and is filled up with
zeros, but for float16, where it has a word for each two.
"""

from __future__ import annotations

import math

import numpy as np
import onnx

from tilesim.base.dtypes import HALF, Array
from tilesim.formats.onnx.model_files import all_graphs, all_tensors, dtype_of

_Type = onnx.TensorProto
_IN_INT32 = (_Type.BOOL, _Type.INT8, _Type.UINT8, _Type.INT16, _Type.UINT16, _Type.FLOAT16)


def is_from_popart(model: onnx.ModelProto) -> bool:
    """Some packed tensors are valid ONNX too, so the whole model is the evidence."""
    names = (a.name for graph in all_graphs(model) for node in graph.node for a in node.attribute)
    return "__debug_info_id" in names or any(map(_breaks_the_rule, all_tensors(model)))


def unpacked(tensor: onnx.TensorProto) -> Array | None:
    """None for a tensor that PopART cannot have packed."""
    if (words := _words(tensor)) is None:
        return None
    dtype, size = dtype_of(tensor.data_type), math.prod(tensor.dims)
    if len(words) != ((size + 1) // 2 if dtype == HALF else size):
        return None
    data, used = words.view(np.uint8), size * dtype.itemsize
    if data[used:].any() or (dtype.kind == "b" and data.max() > 1):
        return None
    return data[:used].view(dtype.newbyteorder("<")).astype(dtype).reshape(tensor.dims)


def _words(tensor: onnx.TensorProto) -> Array | None:
    if tensor.data_type in _IN_INT32 and tensor.int32_data:
        return np.array(tensor.int32_data, "<i4")
    if tensor.data_type == _Type.UINT32 and tensor.uint64_data:
        return np.array(tensor.uint64_data, "<u8")
    return None


def _breaks_the_rule(tensor: onnx.TensorProto) -> bool:
    if (words := _words(tensor)) is None:
        return False
    dtype = dtype_of(tensor.data_type)
    if dtype == HALF:
        is_standard = len(words) == math.prod(tensor.dims)
    else:
        is_standard = np.array_equal(words.astype(dtype), words)
    return not is_standard and unpacked(tensor) is not None
