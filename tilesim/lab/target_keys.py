"""Changes to the keys of a target, as `--set` gives them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from tilesim.base.errors import Error, unknown
from tilesim.hardware.target import Target, resolve_target

Changes = Mapping[str, Any]

KEYS = tuple(field.name for field in dataclasses.fields(Target))
# The second of each pair is the first's rate in a special case, so it keeps its ratio to it.
FOLLOWERS = {
    "exchange_bytes_per_cycle": "shared_exchange_bytes_per_cycle",
    "half_macs": "half_partial_macs",
}


def require_key(key: str) -> None:
    if key not in KEYS:
        refusal = str(unknown("target key", key, KEYS)).partition("Known:")[0]
        raise Error(f"{refusal}Known: {', '.join(KEYS)}")


def changed_target(name: str, tiles: int | None, chips: int | None, changes: Changes) -> Target:
    before = resolve_target(name, tiles, chips)
    for key in changes:
        require_key(key)
    after = dataclasses.replace(before, **changes)
    for key, follower in followers_of(changes).items():
        value = getattr(before, follower) * getattr(after, key) / getattr(before, key)
        if isinstance(getattr(before, follower), int):
            value = max(round(value), 1)
        after = dataclasses.replace(after, **{follower: value})
    return after


def followers_of(keys: Iterable[str]) -> dict[str, str]:
    """The keys that move with these, and are not set themselves."""
    given = set(keys)
    return {key: other for key, other in FOLLOWERS.items() if key in given and other not in given}
