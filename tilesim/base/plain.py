"""Records as the plain values that JSON can hold."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """What is no number, text, tuple or record is known by its name alone."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {name: plain(each) for name, each in value._asdict().items()}
    if isinstance(value, tuple | list):
        return [plain(each) for each in value]
    if isinstance(value, range | slice):
        return [value.start, value.stop, value.step]
    if isinstance(name := getattr(value, "name", None), str):
        return name
    return fields_of(value) if dataclasses.is_dataclass(value) else type(value).__name__


def fields_of(record: Any) -> dict[str, Any]:
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {field.name: plain(getattr(record, field.name)) for field in fields}
