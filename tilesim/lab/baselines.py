"""Baseline files: reading them with every value checked, and writing them."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilesim.base import limits
from tilesim.base.errors import Error, unknown
from tilesim.base.files import read_text, writing
from tilesim.base.options import Options
from tilesim.display.settings import options_of
from tilesim.lab.cases import Case
from tilesim.lab.figures import GATED, GATED_IF_THERE, Result
from tilesim.lab.results import FORMAT, LISTED, baseline_text
from tilesim.lab.revisions import FIRST_REVISION
from tilesim.lab.target_keys import Changes, changed_target

KINDS = {str: "some text", bool: "true or false", dict: "an object", list: "a list"}


def read_results(path: Path) -> list[tuple[Case, Result]]:
    """What `compare --json` printed: each case as it is written, with its figures."""
    document = _document(path)
    rows = []
    with _within(f"baseline {path}"):
        if document.get("interrupted"):
            raise Error("it is from an interrupted sweep, so cases are missing; record it again")
        if "plans" in document:
            raise Error("it belongs to a test; check it by running pytest")
        for name in _checked(document.get("options", []), list, "'options'"):
            if _checked(name, str, "each of 'options'") not in LISTED:
                raise Error(f"{unknown('option', name, LISTED)}; upgrade tilesim")
        for number, result in enumerate(_field(document, "results", list), 1):
            with _within(f"result {number}"):
                rows.append((_case(_checked(result, dict, "it")), _figures(result)))
        if not rows:
            raise Error("it has no results, so it would check nothing")
    return rows


def read_plans(path: Path) -> dict[str, Result]:
    """What the pytest fixture recorded: the figures of each plan of one test."""
    document = _document(path)
    plans = {}
    with _within(f"baseline {path}"):
        for name, result in _field(document, "plans", dict).items():
            with _within(f"plan {name!r}"):
                plans[name] = {
                    **_checked(result, dict, "it"),
                    **_figures(result),
                    "chips": _chips(result),
                }
    return plans


def write_baseline(path: Path, entries: Collection[Result], **fields: Any) -> None:
    with writing(path) as file:
        file.write(baseline_text(entries, **fields).encode())


def locate(case: Case, baseline: Path) -> Case:
    """The case with its paths, which start from the baseline's folder, made usable from here."""
    folder = baseline.resolve().parent
    for field, (path, _) in case.files().items():
        if not (folder / path).is_file():
            hint = ""
            if path.is_file():
                hint = f"; {path} does exist from here, so record it again from there"
            raise Error(
                f"baseline {baseline}: there is no {field} file {path}."
                f" Paths start from the baseline's folder, {folder}{hint}"
            )
    return case.moved(folder.joinpath)


def _document(path: Path) -> dict[str, Any]:
    text = read_text(path, "baseline")
    with _within(f"baseline {path}"):
        if not text.strip():
            raise Error("the file is empty")
        try:
            document: dict[str, Any] = json.loads(text, parse_constant=_refuse_constant)
        except (ValueError, RecursionError) as cause:
            raise Error(f"it is not valid JSON, or is cut short: {cause}") from None
        version = _count(_checked(document, dict, "it"), "format")
        if not 1 <= version <= FORMAT:
            advice = "; upgrade tilesim" if version > FORMAT else ""
            known = f"formats 1 to {FORMAT}"
            raise Error(f"it has format {version}, and this tilesim reads {known}{advice}")
    return document


def _refuse_constant(name: str) -> None:
    raise Error(f"it holds {name} where a number belongs")


def _case(result: Result) -> Case:
    dims = _field(result, "dims", dict)
    return Case(
        _field(result, "model", str),
        {name: _count(dims, name, least=None) for name in dims},
        _field(result, "target", str),
        limits.tile_count(_count(result, "tiles")),
        _field(result, "strategy", str),
        Options(**options_of(result)),
        _chips(result),
        _changes(result),
        _checked(result.get("fixed", {}), dict, "'fixed'"),
    )


def _changes(result: Result) -> Changes:
    changes: Changes = _checked(result.get("set", {}), dict, "'set'")
    changed_target("mk2", None, None, changes)  # which refuses a bad key or value
    return changes


def _chips(result: Result) -> int:
    return limits.integer(_count({"chips": 1, **result}, "chips"), "'chips'", 1, limits.MAX_CHIPS)


def _figures(result: Result) -> Result:
    if "error" in result:
        raise Error(f"it records a failed case ({result['error']}); fix it and record it again")
    figures: Result = {name: _count(result, name) for name in GATED}
    figures |= {name: _count(result, name) for name in GATED_IF_THERE if name in result}
    figures["fits"] = _field(result, "fits", bool)
    figures["cost_revision"] = _count({"cost_revision": FIRST_REVISION, **result}, "cost_revision")
    if "ops" in result:
        figures["ops"] = {}
        for label, share in _field(result, "ops", dict).items():
            with _within(label):
                names = _checked(share, dict, "it")
                figures["ops"][label] = {name: _count(share, name) for name in names}
    return figures


def _count(fields: Result, name: str, least: int | None = 0) -> int:
    value = _field(fields, name, object)
    if isinstance(value, float) and value.is_integer():  # some JSON tools know only floats
        value = int(value)
    return limits.integer(value, repr(name), least)


def _field(fields: Result, name: str, kind: type) -> Any:
    if name not in fields:
        raise Error(f"{name!r} is missing")
    return _checked(fields[name], kind, repr(name))


def _checked(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise Error(f"{what} must be {KINDS[kind]}, found {reprlib.repr(value)}")
    return value


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except Error as cause:
        raise Error(f"{place}: {cause}") from None
