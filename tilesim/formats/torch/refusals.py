"""What cannot be loaded, gathered so that a module is refused once, with the user's own lines."""

from __future__ import annotations

import sysconfig
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from traceback import FrameSummary
from typing import NamedTuple

import torch

from tilesim.base.errors import Error

DATA_DEPENDENT = (
    "depends on the data{where}. A program for the tiles has fixed shapes and steps: use"
    " torch.where or a mask, or make the data a buffer if it never changes"
)
_NOBODYS_CODE = str(Path(torch.__file__).parent), str(Path(__file__).parent), "<"
_LAYERS = str(Path(torch.nn.__file__).parent)
_LIBRARIES = sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")


class Unsupported(Error):
    """The table has no entry for an op, or for this form of it, which the text then describes."""


class DataDependent(Error):
    """The shape of an op's result, or a Python number, would be known only in a run."""


def undecided(where: str) -> DataDependent:
    return DataDependent(f"a branch or a shape {DATA_DEPENDENT.format(where=where)}")


class Refusal(NamedTuple):
    op: str
    module: str  # in words
    frames: Sequence[FrameSummary]
    reason: Error


def users_line(frames: Sequence[FrameSummary]) -> str:
    """As in ", at model.py, line 7 (`x = x[x > 0]`)", with a library's line after the user's."""
    outside = [x for x in frames if not x.filename.startswith(_NOBODYS_CODE)]
    own = [x for x in outside if not x.filename.startswith(_LIBRARIES)]
    shown = own[-1:] + [x for x in outside[-1:] if x not in own]
    shown = (
        shown or [x for x in frames if x.name == "forward" and x.filename.startswith(_LAYERS)][-1:]
    )
    places = [
        f"{x.filename}, line {x.lineno}" + (f" (`{x.line}`)" if x.line else "") for x in shown
    ]
    return f", at {', in '.join(places)}" if places else ""


def as_error(refusals: Sequence[Refusal]) -> Error:
    by_op = defaultdict(list)
    for refusal in refusals:
        by_op[refusal.op].append(refusal)
    lines = [_line(found) for _, found in sorted(by_op.items())]
    if len(lines) == 1 and not isinstance(refusals[0].reason, Unsupported):
        return Error(lines[0])
    return Error("\n  ".join(["the module uses ops that are not supported:", *lines]))


def _line(found: Sequence[Refusal]) -> str:
    op, module, frames, reason = found[0]
    others = list(dict.fromkeys(each.module for each in found))[1:]
    line = f"{op} in {module}"
    if others:
        line += f" and {others[0]}" if len(others) == 1 else f" and {len(others)} more modules"
    if isinstance(reason, DataDependent):
        return f"{line}: a shape or a number {DATA_DEPENDENT.format(where=users_line(frames))}"
    return line + users_line(frames) + (f": {reason}" if str(reason) else "")
