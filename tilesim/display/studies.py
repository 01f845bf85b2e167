"""A comparison's results, arranged as the terminal and the report both show them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tilesim.display.settings import chips_of, chosen_options, fixed_texts, options_of, setting

Result = Mapping[str, Any]
Key = TypeVar("Key", bound=Hashable)


class Axis(NamedTuple):
    """Something that a sweep can vary."""

    name: str
    within: str = ""  # the field that holds it, "dims", "fixed" or "set", if it is not one itself

    def value(self, result: Result) -> Any:
        if self.within == "fixed":
            return _fixed(result).get(self.name)
        if self.within:
            return (result.get(self.within) or {}).get(self.name)
        return {**result, "chips": chips_of(result), **options_of(result)}.get(self.name)


TILES, CHIPS = Axis("tiles"), Axis("chips")


def grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups: dict[Key, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def studies(results: Iterable[Result]) -> list[list[Result]]:
    """The results of one model on one target, together."""
    return list(grouped(results, lambda result: (result["model"], result["target"])).values())


def contests(results: Iterable[Result]) -> list[list[Result]]:
    """The results that differ only in strategy, together."""

    def case(result: Result) -> str:
        return title({**result, "dims": dict(sorted(_dims(result).items()))})

    return list(grouped(results, case).values())


def varying(study: Sequence[Result]) -> list[Axis]:
    axes = [Axis(name, "dims") for name in _dims(study[0])]
    axes += [Axis(name, "fixed") for name in _fixed(study[0])]
    keys = dict.fromkeys(key for result in study for key in result.get("set", ()))
    axes += [TILES, CHIPS, *(Axis(key, "set") for key in keys), *map(Axis, options_of(study[0]))]
    return [axis for axis in axes if len({axis.value(result) for result in study}) > 1]


def title(result: Result, without: Sequence[Axis] = ()) -> str:
    """What the result was planned for, but for its strategy."""
    dims, options = _dims(result), chosen_options(result)
    changes = {k: v for k, v in result.get("set", {}).items() if Axis(k, "set") not in without}
    fixed = {k: v for k, v in _fixed(result).items() if Axis(k, "fixed") not in without}
    return setting(
        result["model"],
        {name: size for name, size in dims.items() if Axis(name, "dims") not in without} | fixed,
        result["target"],
        None if TILES in without else result.get("tiles"),
        1 if CHIPS in without else chips_of(result),
        changes | {name: value for name, value in options.items() if Axis(name) not in without},
    )


def batch_dim(result: Result) -> str | None:
    """Exporters call it `batch`, `batch_size` or `N`."""
    return next((name for name in _dims(result) if "batch" in name.lower() or name == "N"), None)


def items_per_second(result: Result) -> float | None:
    """Each replica's micro-batch is a batch of items, or one if the model has no batch."""
    if not (seconds := result.get("total_seconds") or result.get("seconds")):
        return None
    batch = batch_dim(result)
    items = 1 if batch is None else result["dims"][batch]
    return float(items * (result.get("micro_batches") or 1) * replicas_of(result) / seconds)


def replicas_of(result: Result) -> int:
    return int(result.get("replicas") or 1)


def scaling(result: Result, study: Sequence[Result]) -> float | None:
    """Items a second for each replica, as a share of those of the like case with the fewest."""

    def alike(each: Result) -> tuple[str, str, float]:
        chips = chips_of(each) / replicas_of(each)
        return title(each, [Axis("replicas"), CHIPS]), each["strategy"], chips

    cases = [each for each in study if items_per_second(each) and alike(each) == alike(result)]
    if result not in cases:
        return None
    own, base = (
        (items_per_second(each) or 0) / replicas_of(each)
        for each in (result, min(cases, key=replicas_of))
    )
    return own / base


def _dims(result: Result) -> Mapping[str, int]:
    return result.get("dims") or {}


def _fixed(result: Result) -> dict[str, str]:
    return fixed_texts(result.get("fixed"))
