"""Nodes older than the converters, as the nodes that mean the same today."""

from __future__ import annotations

import onnx
import onnx.version_converter

from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.formats.onnx.writer import declared
from tilesim.graph.tensor import Spec

OLDEST_OPSET = 9  # that the converters know
NUMPY_BROADCASTS_SINCE = 7
BINARY = {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"}
FIRST_SELU = {"alpha": 1.6732, "gamma": 1.0507}


def raised_graph(node: onnx.NodeProto, opset: int, specs: dict[str, Spec]) -> onnx.GraphProto:
    """ONNX's version converter does the most, but it changes what some nodes mean."""
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type == "Scan":  # the converter would take its batch axis for the sequence
        raise Error(f"its form in opset {opset} is not supported; export the model again")
    if opset >= NUMPY_BROADCASTS_SINCE:
        return _converted(node, opset, specs)
    if node.op_type == "Dropout" and not given.get("is_test"):
        raise Error(f"without is_test it trains, which is not supported in opset {opset}")
    if node.op_type == "Selu" and opset < 6:
        missing = (each for each in FIRST_SELU.items() if each[0] not in given)
        node.attribute.extend(onnx.helper.make_attribute(*each) for each in missing)
    if node.op_type not in (*BINARY, "PRelu"):
        return _converted(node, opset, specs)
    a, b = (specs[name].shape for name in node.input)
    given.pop("consumed_inputs", None)  # a hint on memory
    if node.op_type == "PRelu":  # a vector has a slope for each channel
        axis = 1 if b == a[1:2] else len(a) - len(b)
    else:
        axis = _first_axis(a, b, given.pop("broadcast", 0), given.pop("axis", -1))
    for name in given:
        raise Error(f"attribute {name!r} is not supported in opset {opset}")
    return _lined_up(node, len(b), max(len(a) - axis - len(b), 0) if b else 0)


def _first_axis(a: Shape, b: Shape, broadcast: int, axis: int) -> int:
    """The axis of A at which B's axes start. With no `axis`, or Caffe2's -1, they are its last."""
    is_one_number = set(b) <= {1}
    if not broadcast and a != b and not is_one_number:
        raise Error(f"A {a} and B {b} must have one shape, unless it has broadcast = 1")
    if axis == -1 or not broadcast or is_one_number:
        axis = len(a) - len(b)
    if not 0 <= axis <= len(a) - len(b) or any(n not in (1, m) for n, m in zip(b, a[axis:])):
        raise Error(f"B {b} does not match the axes of A {a} from axis {axis} on")
    return axis


def _lined_up(node: onnx.NodeProto, rank: int, added: int) -> onnx.GraphProto:
    """The node with no attributes, and with axes of size 1 added to its second operand."""
    a, b = node.input
    nodes = []
    if added:
        axes = list(range(rank, rank + added))
        nodes.append(onnx.helper.make_node("Unsqueeze", [b], [f"{b}/lined_up"], axes=axes))
        b = nodes[0].output[0]
    nodes.append(onnx.helper.make_node(node.op_type, [a, b], node.output, node.name))
    return onnx.GraphProto(node=nodes)


def _converted(node: onnx.NodeProto, opset: int, specs: dict[str, Spec]) -> onnx.GraphProto:
    """One node at a time, since the version converter needs shapes that it cannot always infer."""
    inputs = [declared(name, spec) for name, spec in specs.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "node", inputs, outputs),
        opset_imports=[onnx.helper.make_opsetid("", opset)],
    )
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET).graph
    except Exception as cause:  # it raises all kinds
        raise Error(
            f"ONNX's version converter cannot raise it from opset {opset} to {OLDEST_OPSET}"
            f" ({str(cause).rpartition('failed: ')[2].strip()}); export the model again"
        ) from None
