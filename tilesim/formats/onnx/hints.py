"""What a node says beside its values: the layer that it belongs to, and PopART's options."""

from __future__ import annotations

import re

import onnx

from tilesim.base import limits
from tilesim.base.errors import Error, unknown
from tilesim.graph.context import Context, OpOptions, Placing

HINT = "__"  # how the names of PopART's hints start
NAME_SCOPES = "pkg.torch.onnx.name_scopes"


def context_of(proto: onnx.NodeProto, outer: Context) -> Context:
    hints = {each.name: each for each in proto.attribute if _is_hint(each)}
    partials, proportion = outer.options.partials, outer.options.memory_proportion
    if "__partials_type" in hints:
        partials = hints["__partials_type"].s.decode(errors="replace").lower()
        if partials not in ("half", "float"):
            raise unknown("__partials_type", partials, ("half", "float"))
    if "__available_memory" in hints:
        # As it was written: 0.3, and not the nearest float32.
        proportion = float(f"{hints['__available_memory'].f:.7g}")
        if not 0 < proportion <= 1:
            raise Error(f"__available_memory must be above 0 and at most 1, found {proportion}")
    chip = outer.placing.chip
    if "__ipu_number" in hints:
        number = onnx.helper.get_attribute_value(hints["__ipu_number"])
        chip = limits.integer(number, "__ipu_number", 0, limits.MAX_CHIPS - 1)
    stem = proto.name or next(filter(None, proto.output), proto.op_type)
    return Context(
        prefix=f"{outer.prefix}{stem}/",
        scope=_scope(proto) or outer.scope,
        options=OpOptions(partials, proportion, folds=True),
        placing=Placing(chip),
    )


def without_hints(proto: onnx.NodeProto) -> onnx.NodeProto:
    if not any(map(_is_hint, proto.attribute)):
        return proto
    bare = onnx.NodeProto()
    bare.CopyFrom(proto)
    del bare.attribute[:]
    bare.attribute.extend(each for each in proto.attribute if not _is_hint(each))
    return bare


def _is_hint(attribute: onnx.AttributeProto) -> bool:
    return str(attribute.name).startswith(HINT)


def metadata(proto: onnx.GraphProto | onnx.NodeProto | onnx.ValueInfoProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}


def module_paths(proto: onnx.NodeProto) -> list[str]:
    """The modules that a node of PyTorch's default exporter lies in, from the outermost in."""
    # The list ends with the call's own name.
    return re.findall(r"'([^']*)'", metadata(proto).get(NAME_SCOPES, ""))[:-1]


def _scope(proto: onnx.NodeProto) -> str:
    """The module's path, as in `encoder/layer.0/attention`, from either of PyTorch's exporters."""
    if NAME_SCOPES in metadata(proto):
        return re.sub(r"\.(?!\d+(\.|$))", "/", ["", *module_paths(proto)][-1])
    return str(proto.name).rpartition("/")[0].strip("/")
