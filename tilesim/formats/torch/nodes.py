"""Facts about the nodes of an exported graph."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from traceback import FrameSummary
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from tilesim.formats.torch.export import ROOT

# They update running statistics, although their schemas do not say so: the place of the flag.
TRACKS_STATISTICS = {"batch_norm": 5, "native_batch_norm": 5, "instance_norm": 5}
RUNNING_MEAN, RUNNING_VARIANCE = 3, 4


def is_op(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def table_name(op: Any) -> str:
    """That of all overloads, and of the form that works in place: `add` for `aten.add_.Tensor`."""
    name = str(op.overloadpacket.__name__)
    if in_place := re.fullmatch(r"__i(and|or|xor|lshift|rshift)__", name):
        return f"__{in_place[1]}__"
    name = name if name.endswith("__") else name.removesuffix("_")
    return name if op.namespace == "aten" else f"{op.namespace}.{name}"


def written_by(node: Node) -> Node | None:
    """The argument that the op's result goes to."""
    if not is_op(node) or torch.Tag.inplace_view in node.target.tags:
        return None
    if isinstance(node.kwargs.get("out"), Node):
        return node.kwargs["out"]
    first = node.target._schema.arguments[:1]
    is_written = first and first[0].alias_info and first[0].alias_info.is_write
    return node.args[0] if is_written and isinstance(node.args[0], Node) else None


def all_written_by(node: Node) -> list[Node]:
    if not is_op(node):
        return []
    flag = TRACKS_STATISTICS.get(table_name(node.target))
    if flag is not None:
        running = node.args[RUNNING_MEAN], node.args[RUNNING_VARIANCE]
        return [x for x in running if x is not None and node.args[flag]]
    arguments = node.target._schema.arguments
    given = dict(zip((each.name for each in arguments), node.args)) | node.kwargs
    written = [given.get(x.name) for x in arguments if x.alias_info and x.alias_info.is_write]
    if torch.Tag.inplace_view in node.target.tags:
        return []
    return [x for x in pytree.tree_leaves(written) if isinstance(x, Node)]


def storage_of(example: Any) -> int | None:
    """The tensors that were traced have no values, but they share storage as real ones would."""
    is_dense = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return example.untyped_storage()._cdata if is_dense else None


def written_storages(module: GraphModule) -> set[int | None]:
    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    written = (x for graph in graphs for node in graph.nodes for x in all_written_by(node))
    return {storage_of(x.meta.get("val")) for x in written} - {None}


def needed_nodes(module: GraphModule) -> Iterator[Node]:
    """Without assertions, and whatever else leaves no trace."""
    needed: set[Node] = set()
    for node in reversed(module.graph.nodes):
        has_body = isinstance(node.target, torch._ops.HigherOrderOperator)
        if node in needed or node.op == "output" or has_body or all_written_by(node):
            needed.update([node, *node.all_input_nodes])
    return (node for node in module.graph.nodes if node in needed)


def used_results(node: Node) -> set[int]:
    if all(user.target is operator.getitem for user in node.users):
        return {user.args[1] for user in node.users if user.users}
    return set(range(len(pytree.tree_leaves(node.meta.get("val")))))


def module_of(node: Node) -> tuple[str, str] | None:
    """The path and the class of the module whose `forward` made the node."""
    if not (stack := node.meta.get("nn_module_stack")):
        return None
    path, kind = list(stack.values())[-1]
    return path.removeprefix(ROOT).removeprefix("."), str(kind).rpartition(".")[2]


def scope_of(path: str) -> str:
    """`encoder/layer.0/attention` for `encoder.layer.0.attention`, as from an ONNX file."""
    return re.sub(r"\.(?!\d+(\.|$))", "/", path)


def frames_of(node: Node) -> list[FrameSummary]:
    found = re.findall(r'File "(.*)", line (\d+), in (.*)', node.meta.get("stack_trace") or "")
    return [FrameSummary(file, int(line), name) for file, line, name in found]


def first_example(node: Node) -> Any:
    return node.args[0].meta.get("val") if node.args and isinstance(node.args[0], Node) else None


def is_static(example: torch.Tensor) -> bool:
    return all(isinstance(size, int) for size in example.shape)
