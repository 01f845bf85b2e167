"""What to say when figures drift because the baseline is from another cost model."""

from __future__ import annotations

from collections.abc import Iterable

from tilesim.base import catalog
from tilesim.lab.figures import Result

# Results from before revisions were recorded.
FIRST_REVISION = 1


def revision_notice(drifted: Iterable[Result], accept: str) -> str | None:
    """`drifted` are recorded results, and `accept` says how to record them again."""
    ours = catalog.COST_REVISION
    others = {result["cost_revision"] for result in drifted} - {ours}
    if not others:
        return None
    theirs = max(others)
    versions = f"the baseline is from revision {theirs} of the cost model, and this is {ours}"
    if theirs > ours:
        return (
            f"tilesim is older than the baseline: {versions}.\n"
            f"Upgrade tilesim. Or, to go back to this one's figures, {accept}"
        )
    return (
        f"tilesim changed, not your model: {versions}.\n"
        f"To accept that, {accept}\n"
        "Do it on code that passed before the upgrade, so that it hides no change of your own."
    )
