"""Nodes that stand for other nodes: calls of functions, and ops of old opsets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from tilesim.base.errors import Error
from tilesim.formats.onnx.node_order import subgraphs
from tilesim.formats.onnx.old_opsets import OLDEST_OPSET, raised_graph
from tilesim.formats.onnx.refusals import domain_of
from tilesim.formats.onnx.writer import declared
from tilesim.graph.tensor import Spec

Specs = Sequence[Spec | None]  # of a node's inputs


class Body(NamedTuple):
    """Its graph's inputs and outputs match the node's by position."""

    graph: onnx.GraphProto
    opsets: dict[str, int]


def versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def called(function: onnx.FunctionProto, call: onnx.NodeProto) -> Body:
    if len(call.input) > len(function.input):
        raise Error(f"it has {len(call.input)} inputs, and the function {len(function.input)}")
    graph = onnx.GraphProto(node=function.node)
    graph.input.extend(onnx.ValueInfoProto(name=name) for name in function.input)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in function.output)
    _bind(graph, {each.name: each for each in (*function.attribute_proto, *call.attribute)})
    return Body(graph, versions(function.opset_import))


def _bind(graph: onnx.GraphProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    """Fill in the attributes that refer to the call's. One that the call lacks is left out."""
    for proto in graph.node:
        for subgraph in subgraphs(proto):
            _bind(subgraph, given)
        for attribute in [each for each in proto.attribute if each.ref_attr_name]:
            name, value = attribute.name, given.get(attribute.ref_attr_name)
            proto.attribute.remove(attribute)
            if value is not None:
                proto.attribute.append(value)
                proto.attribute[-1].name = name


def schema_of(proto: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    if not domain_of(proto) and onnx.defs.has(str(proto.op_type), opset):
        return onnx.defs.get_schema(proto.op_type, opset)
    return None


def is_defined_as_function(proto: onnx.NodeProto, opset: int) -> bool:
    schema = schema_of(proto, opset)
    return schema is not None and bool(schema.all_function_opset_versions)  # type: ignore[attr-defined]


def defined(proto: onnx.NodeProto, opset: int, specs: Specs) -> Body:
    """The function by which ONNX defines the op."""
    check(proto, opset)
    schema: Any = schema_of(proto, opset)
    call = onnx.NodeProto()
    call.CopyFrom(proto)
    given = {attribute.name for attribute in proto.attribute}
    for name, attribute in schema.attributes.items():
        if name not in given and attribute.default_value.name:
            call.attribute.append(attribute.default_value)
    version = min(schema.all_function_opset_versions)
    if version in schema.function_opset_versions:
        text = schema.get_function_with_opset_version(version)
    else:
        types = [declared("", x).type if x else onnx.TypeProto() for x in specs]
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [each.SerializeToString() for each in types]
        )
    if not text:
        raise Error("ONNX has no definition for this form of it")
    return called(onnx.FunctionProto.FromString(text), call)


def check(proto: onnx.NodeProto, opset: int) -> None:
    """Where no converter reads the attributes, this keeps any from being ignored."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {proto.domain: opset}
    try:
        onnx.checker.check_node(proto, context)
    except onnx.checker.ValidationError as cause:
        raise Error(str(cause).splitlines()[0]) from None


def is_outdated(proto: onnx.NodeProto, opset: int) -> bool:
    """Whether the op changed between its opset and the oldest that the converters know."""
    schema = schema_of(proto, OLDEST_OPSET) if opset < OLDEST_OPSET else None
    return schema is not None and schema.since_version > opset


def raised(proto: onnx.NodeProto, opset: int, specs: Specs) -> Body:
    alone = onnx.NodeProto()
    alone.CopyFrom(proto)
    alone.domain = ""
    alone.input[:] = [f"input{number}" if x else "" for number, x in enumerate(specs)]
    graph = raised_graph(alone, opset, {name: x for name, x in zip(alone.input, specs) if x})
    del graph.input[:], graph.output[:]
    graph.input.extend(onnx.ValueInfoProto(name=name) for name in alone.input)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output)
    return Body(graph, {"": OLDEST_OPSET})
