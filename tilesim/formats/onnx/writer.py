"""Collects the nodes and initializers of a model that is being saved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from tilesim.dtypes import INT64, DType


def element_type(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


class Writer:
    """Values are ONNX names. New ones start with `stem`, and avoid the names that are taken."""

    def __init__(self, graph: onnx.GraphProto, taken: Iterable[str]) -> None:
        self.graph, self.stem = graph, ""
        self._taken, self._counts = set(taken), Counter[str]()

    def fresh(self, role: str) -> str:
        name = stem = f"{self.stem}/{role}"
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}:{self._counts[stem]}"
        self._taken.add(name)
        return name

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output. Tuples and lists among its attributes hold integers."""
        name = self.fresh(op_type)
        node = self.graph.node.add(op_type=op_type, name=name, input=inputs, output=[name])
        for key, value in attributes.items():
            kind = onnx.AttributeProto.INTS if isinstance(value, tuple | list) else None
            node.attribute.append(onnx.helper.make_attribute(key, value, attr_type=kind))
        return name

    def name_last(self, names: Sequence[str]) -> None:
        """Give the newest node's outputs the names by which others know them."""
        node = self.graph.node[-1]
        node.name, node.output[:] = names[0], names

    def constant(self, values: Any, dtype: DType = INT64) -> str:
        return self.node("Constant", value=onnx.numpy_helper.from_array(np.array(values, dtype)))

    def filled(self, number: float, shape: Sequence[int], dtype: DType) -> str:
        value = onnx.numpy_helper.from_array(np.array([number], dtype))
        return self.node("ConstantOfShape", self.constant(shape), value=value)

    def cast(self, x: str, old: DType, new: DType) -> str:
        return x if old == new else self.node("Cast", x, to=element_type(new))
