"""Which of a model's constants a step of training changes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilesim.base.errors import Error, unknown
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import ViewOp
from tilesim.ops.normalization.batch import FIRST_STATISTIC, BatchNorm
from tilesim.ops.parameters import FoldedFrom, StandsFor, Untrainable
from tilesim.ops.quantization.products import ConvInteger, MatmulInteger
from tilesim.ops.quantization.scales import Dequantize, Quantize

MOST_NAMED = 3
HOW_TO_EXPORT = (
    "Export it with torch.onnx.export(..., optimize=False), or with dynamo=False and"
    " do_constant_folding=False"
)


def default_weights(graph: Graph, result: Tensor) -> list[Tensor]:
    """The parameters that `result` varies with, but for running statistics and scales."""
    varying = _varying(graph, result, _integers_as_floats(graph))
    weights = [each for each in graph.constants if each in varying and graph.is_parameter(each)]
    for node in graph.nodes:
        if isinstance(node.op, FoldedFrom) and node.outputs[0] in varying:
            raise _refusal(node.inputs[0], node.op.parameters, weights)
        if isinstance(node.op, Untrainable) and node.outputs[0] in varying:
            raise Error(f"training: {node.op.reason}")
    if not weights:
        raise Error(f"training: there is nothing to train: {_why_no_weights(graph, result)}")
    return weights


def named_weights(written: Graph, graph: Graph, weights: Iterable[Tensor | str]) -> list[Tensor]:
    """`graph` is `written` with its parameters restored. A stored array names those that it is."""
    known = {each.name: each for each in (*graph.constants, *graph.states)}
    stands_for: dict[str, list[str]] = {}
    for node in written.nodes:
        if isinstance(node.op, StandsFor) and node.op.form != "same" and node.op.parameter in known:
            stands_for.setdefault(node.inputs[0].name, []).append(node.op.parameter)
    found = []
    for each in [weights] if isinstance(weights, str | Tensor) else weights:
        if not isinstance(each, str):
            written.require_own(each, "training: a weight")
        given = each if isinstance(each, str) else each.name
        for name in stands_for.get(given, [given]):
            if name not in known:
                raise unknown("weight", name, known)
            if known[name].dtype.kind != "f" or known[name] in graph.updates:
                raise Error(f"training: weight {name!r} must be a float that nothing else updates")
            found.append(known[name])
    if not found:
        raise Error("training: there is nothing to train: `weights` is empty")
    for node in graph.nodes:
        if isinstance(node.op, FoldedFrom) and node.inputs[0] not in found:
            lost = [each.name for each in found if each.name in node.op.parameters]
            if lost:
                raise _refusal(node.inputs[0], lost, [])
    return list(dict.fromkeys(found))


def _varying(graph: Graph, result: Tensor, integers: set[Tensor]) -> set[Tensor]:
    varying = {result}
    for node in reversed(graph.nodes):
        if not varying.isdisjoint(node.outputs):
            varying.update(
                each
                for index, each in enumerate(node.inputs)
                if each.dtype.kind == "f"
                and node.op.varies_with(index)
                and not _is_setting(node, index, integers)
            )
    return varying


def _is_setting(node: Node, index: int, integers: set[Tensor]) -> bool:
    """Whether an input is a running statistic or a quantisation scale."""
    if isinstance(node.op, BatchNorm):
        return index >= FIRST_STATISTIC
    if isinstance(node.op, Quantize | Dequantize):
        return index > 0
    if node.op.name != "multiply":
        return False
    other = node.inputs[1 - index]
    return other in integers and node.inputs[index].size < other.size


def _integers_as_floats(graph: Graph) -> set[Tensor]:
    """Quantised weights and their products, where a model scales them by ops of its own."""
    found = {x for x in graph.constants if x.dtype.kind in "iu" and x.dtype.itemsize == 1}
    for node in graph.nodes:
        passes_on = isinstance(node.op, ViewOp) or node.op.name in ("cast", "subtract")
        is_product = isinstance(node.op, MatmulInteger | ConvInteger)
        if is_product or (passes_on and node.inputs[0] in found):
            found.update(node.outputs)
    return found


def _refusal(folded: Tensor, parameters: Sequence[str], others: Sequence[Tensor]) -> Error:
    text = (
        f"training: the exporter has folded {_listed(parameters) or 'parameters'} into"
        f" {folded.name!r}, so the model would not train as it does in PyTorch. {HOW_TO_EXPORT}"
    )
    if others:
        names = _listed([each.name for each in others])
        text += f". Or name the `weights` to train as the file has them, such as {names}"
    return Error(text)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(map(repr, names[:MOST_NAMED])) + more


def _why_no_weights(graph: Graph, result: Tensor) -> str:
    weighted = set(filter(graph.is_parameter, graph.constants))
    cut_off: dict[Tensor, Node] = {}  # by the op at which a weight's gradient would stop
    for node in graph.nodes:
        taken = [index for index, each in enumerate(node.inputs) if each in weighted]
        if any(map(node.op.varies_with, taken)) and node.outputs[0].dtype.kind == "f":
            weighted.update(node.outputs)
        elif taken:
            cut_off.update(dict.fromkeys(node.outputs, node))
        elif blocker := next((cut_off[x] for x in node.inputs if x in cut_off), None):
            cut_off.update(dict.fromkeys(node.outputs, blocker))
    if result in cut_off:
        return f"no gradient flows from {result.name!r} through {cut_off[result].label}"
    return f"{result.name!r} depends on no float constant of rank 1 or more"
