"""Which op of a recorded plan is which of a new one. Names alone cannot tell, as they renumber."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from tilesim.lab.figures import IDENTITY

Share = Mapping[str, int]
Shares = Mapping[str, Share]  # by label, in the order of the schedule
Likeness = Callable[[str, Share], Hashable]


def _identity(label: str, share: Share) -> Hashable:
    return share.get(IDENTITY, object())  # an older baseline has none


def _costs(label: str, share: Share) -> Hashable:
    if "cycles" not in share:
        return label
    return _type(label, share), share["cycles"], share.get("exchange_bytes")


def _label(label: str, share: Share) -> Hashable:
    return label


def _type(label: str, share: Share) -> Hashable:
    return label.partition(" ")[0]


# The surest first. With True, both ops must also follow the same op of those paired so far.
LIKENESSES: tuple[tuple[Likeness, bool], ...] = (
    (_identity, False),
    (_identity, False),  # again, for ops that have moved past others
    (_costs, True),
    (_label, True),
    (_type, True),
)


def paired(old: Shares, new: Shares) -> dict[str, str]:
    """The old label of each new op that has one."""
    olds_of: dict[str, str] = {}
    for likeness, in_place in LIKENESSES:
        themselves = {label: label for label in olds_of.values()}
        olds = dict(_unpaired(old, themselves, likeness, in_place))
        news = dict(_unpaired(new, olds_of, likeness, in_place))
        old_labels, new_labels = list(olds), list(news)
        for before, after in _common(list(olds.values()), list(news.values())):
            olds_of[new_labels[after]] = old_labels[before]
    left = old.keys() - olds_of.values()
    return olds_of | {
        label: label
        for label in left & (new.keys() - olds_of.keys())
        if IDENTITY not in old[label] or IDENTITY not in new[label]
    }


def _unpaired(
    shares: Shares, olds_of: Mapping[str, str], likeness: Likeness, in_place: bool
) -> Iterator[tuple[str, Hashable]]:
    follows = None
    for label, share in shares.items():
        if label not in olds_of:
            yield label, (follows, likeness(label, share))
        elif in_place:
            follows = olds_of[label]


def _common(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The places of equal entries, in order. Equal ends are taken first, as difflib is slow."""
    head = _equal_run(old, new)
    tail = _equal_run(old[head:][::-1], new[head:][::-1])
    middle = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail], False)
    blocks = [(head + a, head + b, size) for a, b, size in middle.get_matching_blocks()]
    for before, after, size in [(0, 0, head), *blocks, (len(old) - tail, len(new) - tail, tail)]:
        yield from zip(range(before, before + size), range(after, after + size))


def _equal_run(old: Sequence[Hashable], new: Sequence[Hashable]) -> int:
    differences = (place for place, (a, b) in enumerate(zip(old, new)) if a != b)
    return next(differences, min(len(old), len(new)))
