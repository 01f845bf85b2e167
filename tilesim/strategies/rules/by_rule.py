"""The strategies that choose by rule: linear, direct, unwind and popart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout, Region
from tilesim.layouts.mappers import default_mapping
from tilesim.layouts.unions import stacked
from tilesim.lowering.fragment import Fragment
from tilesim.lowering.op import Role
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.strategies.message_graphs import follow_given_partitions
from tilesim.strategies.placement import Placement, Stated
from tilesim.strategies.rules.creators import Candidate, Creators
from tilesim.strategies.rules.popart import PopartRoles, by_first_consumer
from tilesim.strategies.rules.reasons import ByRule

Goal = Node | Tensor  # to lower a node, or to choose a free tensor's layout


@dataclass
class Claims:
    """The creators that get a part of one tensor each, and the rest, which is mapped linearly."""

    rest: Region
    shares: list[tuple[Candidate, Region]] = field(default_factory=list)
    in_cycle: bool = False
    first_tile: int = 0


def place(
    schedule: Schedule,
    planner: Planner,
    rule: str,
    given: Mapping[Tensor, tuple[Layout, str]] = {},
    watch: Callable[[Node, Fragment], None] | None = None,
) -> Placement:
    """`given` has layouts that are already decided, each with the reason.

    `watch` sees each op that runs with its fragment, and may raise to give the placement up.
    """
    if rule == "popart":
        planner = planner.without_constants()
    placement, tiles = Placement(schedule, planner), planner.target.tiles
    placement.rule = rule
    pinned = {t: (layout, "It is pinned.") for t, layout in schedule.graph.pinned.items()}
    for tensor, (layout, reason) in {**given, **pinned}.items():
        if tensor in schedule.consumers:
            try:
                placement.layouts[tensor] = layout.on(tiles)
            except Error as cause:
                rule = "; a layout cannot span chips, and counts the tiles of one"
                hint = rule if planner.target.chips > 1 else ""
                raise Error(f"the pinned layout of {tensor.name!r}: {cause}{hint}") from None
            placement.reasons[tensor] = Stated(reason)
    follow_given_partitions(placement)
    free = [tensor for tensor in schedule.free if tensor not in placement.layouts]
    roles: Callable[[Node], list[Role]] = planner.roles
    if rule == "popart":
        roles, free = PopartRoles(schedule, planner), by_first_consumer(schedule, free)
    asking = [] if rule == "linear" else free
    creators = Creators(schedule, planner, roles, asking, unwind=rule in ("unwind", "popart"))
    claims = {tensor: _claims(tensor, creators.ranked.get(tensor, [])) for tensor in free}
    order = list(_goals(schedule, creators, claims))

    next_tile, rests = 0, {}
    for tensor, claim in claims.items():
        if claim.rest.size or not claim.shares:
            rest = _linear(planner, tensor, claim.rest)
            rests[tensor] = rest.rotated(next_tile) if next_tile else rest
            claim.first_tile = next_tile
            next_tile = (next_tile + int(np.count_nonzero(rest.tile_elements))) % tiles
        placement.reasons[tensor] = ByRule(
            tensor, rule, creators, claim.shares, claim.in_cycle, claim.first_tile
        )

    site = planner.site_for()
    for done, goal in enumerate(order):
        progress.report(f"Planning ({rule})", done, len(order))
        if isinstance(goal, Node):
            placement.lower(goal)
            if watch is not None and placement.runs(goal):
                watch(goal, placement.lowered[goal].fragment)
            continue
        if goal in claims:
            parts = [_share(placement, creators, goal, *share) for share in claims[goal].shares]
            parts += [rests[goal]] if goal in rests else []
            placement.layouts[goal] = site.once(_stacked, tuple(parts))
        if goal.producer is None:
            placement.place(goal)
    return placement


def _stacked(parts: tuple[Layout, ...]) -> Layout:
    return stacked(parts)[0]


def _linear(planner: Planner, tensor: Tensor, region: Region) -> Layout:
    if region.is_whole:
        return planner.site_for().linear(tensor.spec)
    return default_mapping(region, planner.target.tiles, tensor.dtype.itemsize)


def _share(
    placement: Placement, creators: Creators, tensor: Tensor, candidate: Candidate, part: Region
) -> Layout:
    layout = creators.layout(candidate, placement.known)
    if layout is None:
        return _linear(placement.planner, tensor, part)
    if layout.shape != tensor.shape or layout.elements != candidate.region.size:
        raise Error(f"unwinding from {candidate.node.label} gave no layout for {tensor.name!r}")
    return layout if part is candidate.region else layout.within(part.boxes)


def _claims(tensor: Tensor, ranked: list[Candidate], in_cycle: bool = False) -> Claims:
    claims = Claims(Region.of(tensor.shape), in_cycle=in_cycle)
    for candidate in ranked:
        if not claims.rest.size:
            break
        part = candidate.region if claims.rest.is_whole else candidate.region & claims.rest
        if part.size and not (in_cycle and candidate.role.waits_on):
            claims.shares.append(
                (candidate, candidate.region if part.size == candidate.region.size else part)
            )
            claims.rest -= candidate.region
    return claims


def _goals(schedule: Schedule, creators: Creators, claims: dict[Tensor, Claims]) -> Iterator[Goal]:
    """An order in which each goal follows those that it needs. Cycles are broken in `claims`."""

    def needs(goal: Goal) -> Iterator[Goal]:
        if isinstance(goal, Node):
            yield from (tensor.producer or tensor for tensor in goal.inputs)
            yield from goal.outputs if goal.op.free_outputs else ()
        elif goal in claims:
            for candidate, _ in claims[goal].shares:
                for other in candidate.waits_for:
                    yield other.producer if other.producer and other not in free else other

    free, done = set(schedule.free), set[Goal]()
    roots: list[Goal] = [*schedule.nodes, *schedule.free]
    for root in roots:
        stack: dict[Goal, Iterator[Goal]] = {} if root in done else {root: needs(root)}
        while stack:
            goal = next(reversed(stack))
            need = next((each for each in stack[goal] if each not in done), None)
            if need is None:
                done.add(stack.popitem()[0])
                yield goal
            elif need not in stack:
                stack[need] = needs(need)
            else:
                goals = list(stack)
                cycle = [each for each in goals[goals.index(need) :] if isinstance(each, Tensor)]
                chosen = min(
                    cycle, key=lambda t: (all(c.role.waits_on for c in creators.ranked[t]), t.order)
                )
                claims[chosen] = _claims(chosen, creators.ranked[chosen], in_cycle=True)
                while stack.popitem()[0] is not chosen:
                    pass
                stack[chosen] = needs(chosen)
