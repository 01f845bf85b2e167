"""What each resource of a target is worth to a model: the same case, with twice as much of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tilesim.lab.cases import Case
from tilesim.lab.figures import Result

AS_IT_IS, STREAMING = "as it is", "Streaming Memory"


class Resource(NamedTuple):
    meaning: str
    doubled: tuple[str, ...] = ()  # keys of the target
    halved: tuple[str, ...] = ()


RESOURCES = {
    "tiles": Resource("twice as many", ("tiles",)),
    "memory": Resource("twice as much", ("bytes_per_tile",)),
    "exchange": Resource(
        "twice the rate", ("exchange_bytes_per_cycle", "shared_exchange_bytes_per_cycle")
    ),
    "matrix rate": Resource("twice the MACs", ("half_macs", "half_partial_macs", "float_macs")),
    "syncs": Resource(
        "half as long", halved=("sync_cycles", "link_sync_cycles", "ring_sync_cycles")
    ),
    "links": Resource("twice the rate", ("link_gb_per_second",)),
    "host's line": Resource("twice the rate", ("host_gb_per_second",)),
    STREAMING: Resource(
        "twice the rate", ("streaming_gb_per_second", "shared_streaming_gb_per_second")
    ),
}


def variants(case: Case) -> dict[str, Case]:
    """The case itself, and one for each resource."""
    cases, keys = {AS_IT_IS: case}, vars(case.machine())
    for name, resource in RESOURCES.items():
        if name == STREAMING and case.options.weight_memory != "streaming":
            continue
        changes = {key: 2 * keys[key] for key in resource.doubled}
        changes |= {key: keys[key] // 2 for key in resource.halved}
        tiles = changes.pop("tiles", case.tiles)
        cases[name] = replace(case, tiles=tiles, changes={**case.changes, **changes})
    return cases


def ranked(results: Mapping[str, Result]) -> list[Result]:
    """The case itself, and then the resources, with those first whose plans fit and are fastest.

    `speedup` is of a run with its streams, and `cycles_speedup` of the work on the chips.
    """
    base, rows = results[AS_IT_IS], []
    for name, result in results.items():
        rows.append({**result, "resource": name})
        if "error" not in result:
            rows[-1]["speedup"] = _ratio(base["total_seconds"], result["total_seconds"])
            rows[-1]["cycles_speedup"] = _ratio(base["cycles"], result["cycles"])

    def worth(row: Result) -> tuple[bool, bool, float]:
        return row["resource"] == AS_IT_IS, row.get("fits", False), row.get("speedup", 0)

    return sorted(rows, key=worth, reverse=True)


def _ratio(before: float, after: float) -> float:
    return before / after if after else 1.0
