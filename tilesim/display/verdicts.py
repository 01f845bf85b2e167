"""Who wins a contest: the results of a comparison that differ only in strategy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

Verdict = Literal["winner", "fits", "misfit", "failed"]


def winning_cycles(contest: Sequence[Mapping[str, Any]]) -> int | None:
    """The fewest cycles among the plans that fit. A lone result has beaten nothing."""
    if len(contest) < 2:
        return None
    return min((result["cycles"] for result in contest if result.get("fits")), default=None)


def verdict(result: Mapping[str, Any], contest: Sequence[Mapping[str, Any]]) -> Verdict:
    if result.get("error") is not None:
        return "failed"
    if not result["fits"]:
        return "misfit"
    return "winner" if result["cycles"] == winning_cycles(contest) else "fits"
