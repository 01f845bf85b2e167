"""The nodes that cannot be loaded, gathered so that a model is refused once."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import onnx

from tilesim.base.errors import Error
from tilesim.formats.onnx.node_order import label, place


class Refusal(NamedTuple):
    proto: onnx.NodeProto
    reason: Error | None = None  # None for an op that is not supported in any form


class Refused(Exception):
    """It passes from a subgraph to the graph around it, which adds its own refusals."""

    def __init__(self, refusals: list[Refusal]) -> None:
        self.refusals = refusals

    def as_error(self) -> Error:
        (proto, reason), *others = self.refusals
        if reason is not None and not others:
            return type(reason)(f"{label(proto)}: {reason}")
        by_op = defaultdict(list)
        for refusal in self.refusals:
            name = f"{domain_of(refusal.proto)}.{refusal.proto.op_type}".lstrip(".")
            by_op[name].append(refusal)
        lines = ["the model uses ops that are not supported:"]
        for name, found in sorted(by_op.items()):
            count = "1 node" if len(found) == 1 else f"{len(found)} nodes"
            line = f"  {name}: {count}, such as the {place(found[0].proto)}"
            lines.append(line if found[0].reason is None else f"{line}: {found[0].reason}")
        return Error("\n".join(lines))


def domain_of(entry: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if entry.domain == "ai.onnx" else str(entry.domain)
