"""Filling the templates. Every value is escaped unless a template says otherwise."""

from __future__ import annotations

import functools
from typing import Any

import jinja2

from tilesim.display import vocabulary
from tilesim.display.text import counted, encodable


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tilesim.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals.update(PHASES=vocabulary.PHASES, KINDS=vocabulary.KINDS)
    environment.filters.update(
        counted=counted,
        duration=vocabulary.duration,
        grouped=vocabulary.grouped,
        percent=vocabulary.percent,
        rate=vocabulary.rate,
        size=vocabulary.size,
        tile=vocabulary.tile_text,
        time=vocabulary.time,
        unused=vocabulary.unused_text,
    )
    return environment


def page(template: str, **values: Any) -> str:
    """A whole page, with Plotly inside it."""
    from plotly.offline import get_plotlyjs  # slow to import, and only pages need it

    text = _environment().get_template(template).render(values, plotly_js=get_plotlyjs())
    return encodable(text)
