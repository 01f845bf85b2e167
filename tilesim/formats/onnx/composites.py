"""A built-in composite op as a step of the record: its kind, and its settings."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tilesim.base.errors import unknown
from tilesim.formats.onnx.entries import BUILDERS, Entry, restores
from tilesim.graph.tensor import Tensor
from tilesim.lowering.op import Composite, stand_ins

KINDS: dict[str, type[Composite]] = {}
SAVED_AS: dict[type, tuple[str, tuple[str, ...]]] = {}


def saved_as(kind: str, op: type[Composite], *keywords: str) -> None:
    """What files call a composite, and each of its fields in their order."""
    KINDS[kind], SAVED_AS[op] = op, (kind, keywords)


def composite_entry(op: Any) -> Entry:
    fields = {keyword: _encoded(getattr(op, name)) for keyword, name in _fields(type(op)).items()}
    return "composite", {"kind": SAVED_AS[type(op)][0], "fields": fields}


@restores("composite")
def _restore(*xs: Tensor, kind: str, fields: dict[str, Any]) -> Any:
    if kind in BUILDERS:  # of an earlier format
        return BUILDERS[kind](*xs, **fields)
    if kind not in KINDS:
        raise unknown("composite op", kind, KINDS)
    names = _fields(KINDS[kind])
    op = KINDS[kind](**{names[keyword]: _decoded(value) for keyword, value in fields.items()})
    op.expanded(stand_ins(xs))  # the ops that it is made of check the fields
    return op.apply(*xs)


def _fields(op: type) -> dict[str, str]:
    """Python's names, by those in files."""
    return dict(zip(SAVED_AS[op][1], (each.name for each in dataclasses.fields(op)), strict=True))


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encoded(each) for each in value]
    return {"dtype": value.name} if isinstance(value, np.dtype) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(each) for each in value)
    return np.dtype(value["dtype"]) if isinstance(value, dict) else value
