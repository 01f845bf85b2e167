"""The parameters in a file from PyTorch's older exporter, which goes through TorchScript.

It keeps the names of the module's `state_dict`, and does not tell buffers from parameters. Of two
with equal values it stores one, and makes the other by an Identity. What it folds from them gets a
name such as `onnx::MatMul_12`.
"""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np
import onnx

from tilesim.base.constants import resolved
from tilesim.base.dtypes import Array
from tilesim.formats.graph_builder import Absent
from tilesim.formats.onnx.parameters import Parameters, float_initializers
from tilesim.formats.onnx.weights import Weights
from tilesim.ops.parameters import FoldedFrom, Origin, StandsFor

FOLDED = re.compile(r"onnx::\w+|\d+")
# Constant nodes that an optimiser has since made initializers of.
LIFTED = re.compile(r"/.*|ortshared_.*|_v_\d+|val_\d+")
# These take a parameter's elements once each, in an order of their own.
REORDERING = ("LSTM", "GRU", "RNN", "PRelu")


def is_from_torchscript(model: onnx.ModelProto) -> bool:
    """Other tools keep the names of the parameters, but not always that of the producer."""
    merges = (node.output[0] for node in model.graph.node if node.op_type == "Identity")
    return model.producer_name == "pytorch" or any(x.endswith((".weight", ".bias")) for x in merges)


def torchscript_parameters(graph: onnx.GraphProto, weights: Weights) -> Parameters:
    return _Reader(graph, weights).parameters()


class _Reader:
    def __init__(self, graph: onnx.GraphProto, weights: Weights) -> None:
        self._weights, self._stored = weights, float_initializers(graph)
        self._roots = {name: name for name in self._stored}  # the initializer behind each name
        self._takers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._in_scope: dict[str, set[str]] = defaultdict(set)
        for node in graph.node:
            if node.op_type == "Identity" and node.input and node.input[0] in self._roots:
                self._roots[node.output[0]] = self._roots[node.input[0]]
                continue
            self._in_scope[_scope(node)].add(node.op_type)
            for name in node.input:
                self._takers[name].append(node)
        self._named = {
            name for name in self._roots if not (FOLDED.fullmatch(name) or LIFTED.fullmatch(name))
        }
        self._layers: dict[str, str] = {}  # the initializer of each linear layer that is found

    def parameters(self) -> Parameters:
        own = {name for name in self._stored if not LIFTED.fullmatch(name)}
        found = Parameters(own, are_declared=True)
        for name, root in self._roots.items():
            for node in self._takers[name]:
                if origins := self._origins(name, root, node):
                    places = (place for place, each in enumerate(node.input) if each == name)
                    found.of_use.update({(node.output[0], place): origins for place in places})
            if name != root and not self._takers[name]:  # only a subgraph takes it
                found.of_value[name].append(StandsFor(name))
        return found

    def _origins(self, name: str, root: str, node: onnx.NodeProto) -> list[Origin]:
        parted: list[Origin] = [] if name == root else [StandsFor(name)]
        if not FOLDED.fullmatch(name) or node.op_type in REORDERING:
            return parted
        if node.op_type == "MatMul" and (weight := self._linear_weight(name, root, node)):
            return [StandsFor(self._tied_table(root) or weight, "transposed")]
        if node.op_type in ("Mul", "Add") and self._is_group_norm(node):
            role = "weight" if node.op_type == "Mul" else "bias"
            return [StandsFor(_path(_scope(node), role), "reshaped")]
        return [*parted, FoldedFrom(())]

    def _linear_weight(self, name: str, root: str, node: onnx.NodeProto) -> str | None:
        """Its bias tells its name, and else the module, if that does nothing else."""
        if node.input[0] == name or len(self._stored[root].dims) != 2:
            return None
        scope = _scope(node)
        adds = [each for each in self._takers[node.output[0]] if each.op_type == "Add"]
        biases = [x for add in adds for x in add.input if x in self._named and x.endswith("bias")]
        if biases and _scope(adds[0]) == scope:
            weight = str(biases[0]).removesuffix("bias") + "weight"
        elif self._in_scope[scope] == {"MatMul"}:
            # A module that is called again has a number after its name.
            weight = _path(re.sub(r"_\d+$", "", scope), "weight")
            if self._layers.get(weight) != root:
                weight = _path(scope, "weight")
        else:
            return None
        if self._layers.setdefault(weight, root) != root:  # one of several parts of it
            return name
        return weight

    def _tied_table(self, root: str) -> str | None:
        """An embedding that an output layer shares is stored again, transposed."""
        shape = list(self._stored[root].dims)
        for name in sorted(self._named & self._stored.keys()):
            is_table = any(each.op_type == "Gather" for each in self._takers[name])
            if is_table and list(self._stored[name].dims) == shape[::-1]:
                try:
                    row, column = self._values(name)[-1], self._values(root)[:, -1]
                except Absent:
                    return None
                if np.array_equal(row, column) and row.any():
                    return name
        return None

    def _is_group_norm(self, node: onnx.NodeProto) -> bool:
        parts = self._in_scope[_scope(node)] - {"Constant", "Shape", "Reshape"}
        return parts == {"InstanceNormalization", "Mul", "Add"}

    def _values(self, name: str) -> Array:
        return resolved(self._weights.read(self._stored[name])[1])


def _scope(node: onnx.NodeProto) -> str:
    return str(node.name).rpartition("/")[0].strip("/")


def _path(scope: str, name: str) -> str:
    """In a scope, the entry of a Sequential repeats its container's name: `layers/layers.0`."""
    parts: list[str] = []
    for part in filter(None, scope.split("/")):
        if parts and part.startswith(f"{parts[-1]}."):
            parts.pop()
        parts.append(part)
    return ".".join([*parts, name])
