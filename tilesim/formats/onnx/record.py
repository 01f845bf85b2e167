"""The record in a saved model's metadata: what ONNX's nodes cannot say about the graph.

Its format is described in docs/onnx.md. Every release must read all earlier formats.
"""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Callable
from typing import Any

import onnx

from tilesim.base.errors import Error
from tilesim.base.limits import MAX_CHIPS
from tilesim.formats.onnx.model_files import blaming
from tilesim.graph.context import Context, OpOptions, Placing

FORMAT = 3
READABLE = [str(version) for version in range(1, FORMAT + 1)]
PRODUCER = "tilesim"
STATEFUL = "tilesim, with states"  # the graph's name, which outlives a tool that drops metadata
FORMAT_KEY, GRAPH_KEY, DIGEST_KEY = "tilesim.format", "tilesim.graph", "tilesim.digest"

Record = dict[str, Any]
Part = onnx.NodeProto | onnx.ValueInfoProto
# What is kept of a node's context, and the test of a saved value.
CONTEXT_FIELDS: dict[str, Callable[[Any], bool]] = {
    "scope": lambda value: isinstance(value, str),
    "folds": lambda value: isinstance(value, bool),
    "partials": lambda value: value in ("half", "float"),
    "memory_proportion": lambda value: 0 < value <= 1,
    "chip": lambda value: isinstance(value, int) and 0 <= value < MAX_CHIPS,
    "keeps_float": lambda value: isinstance(value, bool),
    "serves": lambda value: isinstance(value, str),
}


def attach_record(model: onnx.ModelProto, record: Record) -> None:
    text = json.dumps(record, separators=(",", ":"))
    entries = {FORMAT_KEY: str(FORMAT), GRAPH_KEY: text, DIGEST_KEY: _digest(model.graph, text)}
    onnx.helper.set_model_props(model, entries)


def read_record(model: onnx.ModelProto) -> Record | None:
    """The record, if the model has one that still describes its nodes."""
    entries = {entry.key: entry.value for entry in model.metadata_props}
    if FORMAT_KEY not in entries and model.producer_name != PRODUCER:
        return None
    if (version := entries.get(FORMAT_KEY, str(FORMAT))) not in READABLE:
        raise Error(
            f"the model was saved in tilesim's format {version}, and this release reads"
            f" formats up to {FORMAT}; install a newer tilesim"
        )
    text = entries.get(GRAPH_KEY, "")
    with blaming("the model's tilesim record"):
        if entries.get(DIGEST_KEY) == _digest(model.graph, text):
            return dict(json.loads(text))
    if model.graph.name == STATEFUL or '"updates":' in text:
        raise Error(
            "the model has changed since tilesim saved it, and as plain ONNX it would lose the"
            " updates of its states. Undo the change, or make it in the graph and save that. To"
            " run its nodes with the states as constants, remove its producer_name and metadata"
        )
    warnings.warn(
        "the model has changed since tilesim saved it, so it is read as plain ONNX:"
        " its pinned layouts and sample ranges are lost, and its profile may differ",
        stacklevel=3,
    )
    return None


def _without_comments(part: Part) -> Part:
    """tilesim saves none, and they change nothing."""
    bare = type(part)()
    bare.CopyFrom(part)
    bare.ClearField("doc_string")
    bare.ClearField("metadata_props")
    return bare


def _digest(graph: onnx.GraphProto, text: str) -> str:
    """Of everything that the record relies on. The weights' values are free to change."""
    digest = hashlib.sha256(bytes(text, "utf-8"))
    for part in (*graph.input, *graph.node, *graph.output):
        digest.update(_without_comments(part).SerializeToString(deterministic=True))
    weights = [[each.name, each.data_type, *each.dims] for each in graph.initializer]
    digest.update(json.dumps(weights).encode())
    return digest.hexdigest()


def encode_context(context: Context) -> Record:
    options, placing = context.options, context.placing
    entry = {
        "scope": context.scope or None,
        "folds": options.folds or None,
        "partials": options.partials,
        "memory_proportion": options.memory_proportion,
        "chip": placing.chip,
        "keeps_float": options.keeps_float or None,
        "serves": placing.follows or "" if placing.backward else None,
    }
    return {name: value for name, value in entry.items() if value is not None}


def decode_context(entry: Record) -> Context:
    for name, value in entry.items():
        if not CONTEXT_FIELDS[name](value):
            raise Error(f"an op's {name} cannot be {value!r}")
    options = OpOptions(
        entry.get("partials"),
        entry.get("memory_proportion"),
        entry.get("keeps_float", False),
        entry.get("folds", False),
    )
    placing = Placing(entry.get("chip"), "serves" in entry, entry.get("serves") or None)
    return Context(scope=entry.get("scope", ""), options=options, placing=placing)
