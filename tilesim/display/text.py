"""Text for people: names made safe to show, dims, and counts."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any


def visible(text: str) -> str:
    """`text` on one line, with control characters spelled out so that no terminal obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))


def encodable(text: str) -> str:
    """A name from a file system may hold lone surrogates, which no UTF-8 file can."""
    return text.encode(errors="backslashreplace").decode()


def dims_text(dims: Mapping[str, object]) -> str:
    values = (",".join(each) if isinstance(each, tuple) else each for each in dims.values())
    return " ".join(f"{name}={value}" for name, value in zip(dims, values))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def indented_json(value: Any, levels: int, indent: str = "") -> str:
    """Whatever lies deeper than `levels` stays on one line."""
    inner = indent + "  "
    if levels and isinstance(value, dict) and value:
        opening, closing = "{}"
        lines = [
            f"{json.dumps(key)}: {indented_json(x, levels - 1, inner)}" for key, x in value.items()
        ]
    elif levels and isinstance(value, list) and value and isinstance(value[0], dict):
        opening, closing = "[]"
        lines = [indented_json(each, levels - 1, inner) for each in value]
    else:
        return json.dumps(value)
    return f"{opening}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{closing}"
