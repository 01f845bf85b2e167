"""The HTML of a notebook cell: a table beside a figure, with no script."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping

from tilesim.display.text import encodable

# Text takes the notebook's own colour, so that it reads on light and dark themes.
_CELL = """\
<div class="tex2jax_ignore mathjax_ignore" style="display: flex; flex-wrap: wrap; \
gap: 8px 24px; align-items: start">
<table style="margin: 0">
{rows}</table>
<div style="font-size: 12px; max-width: 400px">{figure}</div>
</div>
"""
_ROW = '<tr><th style="text-align: left">{}</th><td style="text-align: right">{}</td></tr>\n'


def escaped(text: str) -> str:
    return html.escape(encodable(text))


def cell(facts: Mapping[str, str], figure: Iterable[str]) -> str:
    """`facts` are plain text, and `figure` is lines of HTML."""
    rows = [_ROW.format(escaped(name), escaped(value)) for name, value in facts.items()]
    return _CELL.format(rows="".join(rows), figure="".join(f"{line}\n" for line in figure))
