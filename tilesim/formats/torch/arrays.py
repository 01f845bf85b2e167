"""torch's tensors and dtypes as NumPy's, and back."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import torch

from tilesim.base import dtypes
from tilesim.base.constants import distinct
from tilesim.base.dtypes import Array, DType
from tilesim.base.errors import Error
from tilesim.graph.tensor import Spec

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def numpy_dtype(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in (*dtypes.NAMES, "float64", "bfloat16", "complex64"):
        raise Error(f"the tiles have no type for {name}")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def spec_of(x: torch.Tensor) -> Spec:
    if x.layout != torch.strided:
        raise Error(f"it is a {x.layout} tensor; only dense ones are supported")
    return Spec(tuple(x.shape), numpy_dtype(x.dtype))


def without_repeats(x: torch.Tensor) -> torch.Tensor:
    """With each axis that is expanded cut to size 1."""
    return x[tuple(slice(None if stride else 1) for stride in x.stride())]


def to_array(x: torch.Tensor) -> Array:
    """It shares the memory of a tensor on the CPU."""
    dtype, x = spec_of(x).dtype, x.detach().cpu()
    array: Array = x.view(torch.int16).numpy().view(dtype) if dtype == BFLOAT16 else x.numpy()
    return array


def to_torch(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(distinct(array), order="C")).expand(array.shape)


def on_meta(x: Any) -> torch.Tensor:
    """A contiguous tensor with no values, like one of torch's or of a graph."""
    dtype = x.dtype if isinstance(x, torch.Tensor) else torch_dtype(x.dtype)
    return torch.empty(x.shape, dtype=dtype, device="meta")
