"""The initializers that PyTorch's default exporter marks as no weights of the model."""

from __future__ import annotations

import re

import onnx

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"


def not_parameters(graph: onnx.GraphProto) -> set[str]:
    """Buffers, and values that were folded from no parameter, such as attention's scale."""
    signature = _metadata(graph).get(SIGNATURE)
    if signature is None:
        return set()
    parameters = tuple(re.findall(r"PARAMETER target='(.*?)'", signature))
    found = set()
    for value in graph.value_info:
        metadata = _metadata(value)
        sources = re.findall(r"'(.*?)'", metadata.get(FOLDED_FROM, ""))
        # What a rewrite makes of a parameter has that name with a suffix.
        is_derived = any(source.startswith(parameters) for source in sources)
        if metadata.get(KIND) in ("BUFFER", "CONSTANT_TENSOR") or (sources and not is_derived):
            found.add(value.name)
    return found


def _metadata(proto: onnx.GraphProto | onnx.ValueInfoProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}
