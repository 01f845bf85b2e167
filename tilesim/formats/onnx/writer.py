"""Collects the nodes and initializers of a model that is being saved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from tilesim.base.dtypes import INT32, INT64, DType
from tilesim.graph.tensor import Spec

UINT64 = np.dtype(np.uint64)


def element_type(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def declared(name: str, spec: Spec) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, element_type(spec.dtype), spec.shape)


def common(dtype: DType) -> DType:
    """A type that every op takes, and from which a cast gives the same result back."""
    return dtype if dtype.kind == "f" or dtype == INT32 else INT32 if dtype.itemsize < 4 else INT64


def flat_pads(widths: Sequence[tuple[int, int]]) -> list[int]:
    return [width[side] for side in (0, 1) for width in widths]


class Writer:
    """Values are ONNX names. New ones start with `stem`, and avoid the names that are taken."""

    def __init__(self, graph: onnx.GraphProto, taken: Iterable[str]) -> None:
        self.graph, self.stem = graph, ""
        self._taken, self._counts = set(taken), Counter[str]()
        self.initializers = graph.initializer
        self.domains: set[str] = set()
        self._given: Sequence[str] = ()

    @contextmanager
    def into(self, subgraph: onnx.GraphProto) -> Iterator[None]:
        """Nodes go to the subgraph. Initializers stay in the model's own graph."""
        outer, self.graph = (self.graph, self.stem), subgraph
        yield
        self.graph, self.stem = outer

    def fresh(self, role: str) -> str:
        name = stem = f"{self.stem}/{role}"
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}:{self._counts[stem]}"
        self._taken.add(name)
        return name

    def node(self, op_type: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
        """Add a node with one output. Tuples and lists among its attributes hold integers."""
        name = self.fresh(op_type)
        node = self.graph.node.add(op_type=op_type, name=name, input=inputs, output=[name])
        if domain:
            node.domain = domain
            self.domains.add(domain)
        for key, value in attributes.items():
            kind = onnx.AttributeProto.INTS if isinstance(value, tuple | list) else None
            node.attribute.append(onnx.helper.make_attribute(key, value, attr_type=kind))
        return name

    def give(self, *results: str) -> None:
        """Say which values are an op's outputs, if not those of the newest node."""
        self._given = results

    def name_results(self, names: Sequence[str]) -> None:
        """Give an op's outputs the names by which others know them."""
        given, self._given = self._given, ()
        for result, name in zip(given, names):
            self.graph.node.add(op_type="Identity", name=name, input=[result], output=[name])
        if not given:
            node = self.graph.node[-1]
            node.name, node.output[:] = names[0], names

    def constant(self, values: Any, dtype: DType = INT64) -> str:
        return self.node("Constant", value=onnx.numpy_helper.from_array(np.array(values, dtype)))

    def filled(self, number: float, shape: Sequence[int], dtype: DType) -> str:
        value = onnx.numpy_helper.from_array(np.array([number], dtype))
        return self.node("ConstantOfShape", self.constant(shape), value=value)

    def cast(self, x: str, old: DType, new: DType) -> str:
        return x if old == new else self.node("Cast", x, to=element_type(new))
