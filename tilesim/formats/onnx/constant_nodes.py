"""Nodes of constants that our own ops cannot fold, and ONNX's reference can."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import onnx

from tilesim.base import dtypes
from tilesim.base.constants import Deferred
from tilesim.formats.graph_builder import Operand, Stored
from tilesim.formats.onnx import reference
from tilesim.formats.onnx.graph_builder import Building
from tilesim.formats.onnx.model_files import dtype_of
from tilesim.passes.fold_constants import FOLDED_ELEMENTS

Named = dict[str, Operand]


def needs_exact_types(proto: onnx.NodeProto, operands: Sequence[Operand]) -> bool:
    """Whether it takes or gives a type that no tensor holds, such as float64."""
    if proto.op_type in ("Transpose", "DequantizeLinear"):  # these leave their weights as they are
        return False
    found = [x.spec.dtype for x in operands if isinstance(x, Stored)]
    found += [dtype_of(attribute.i) for attribute in proto.attribute if attribute.name == "to"]
    return any(dtype.name not in dtypes.NAMES for dtype in found)


def by_reference(
    proto: onnx.NodeProto, opset: int, operands: Sequence[Operand], building: Building
) -> Named | None:
    if not all(map(building.is_known, operands)) or not reference.takes(proto, opset):
        return None
    arrays = [array for x in operands if (array := building.array(x)) is not None]
    results = reference.evaluate(proto, opset, arrays) if len(arrays) == len(operands) else None
    if results is None:
        return None
    return {name: Stored.of("", x) for name, x in zip(filter(None, proto.output), results)}


def in_place_of(
    made: Mapping[str, Operand],
    proto: onnx.NodeProto,
    opset: int,
    operands: Sequence[Operand],
    building: Building,
) -> Named | None:
    """Constants for what a converter made of constants, with ops that only the tiles can run."""
    if not all(map(building.is_known, operands)) or all(map(building.is_known, made.values())):
        return None
    if proto.op_type in reference.LEFT_TO_THE_TILES or not reference.takes(proto, opset):
        return None
    held = [values for x in operands if (values := building.values(x)) is not None]
    if len(held) < len(operands) or any(x.spec.size > FOLDED_ELEMENTS for x in made.values()):
        return None
    if not any(isinstance(values, Deferred) for values in held):
        return by_reference(proto, opset, operands, building)
    alone = onnx.NodeProto()  # a part of the model would keep all of it alive
    alone.CopyFrom(proto)
    results: Named = {}
    for name, x in made.items():
        evaluate = functools.partial(reference.output, alone, opset, name, x.spec)
        results[name] = Stored("", x.spec, Deferred(evaluate, tuple(held)))
    return results
