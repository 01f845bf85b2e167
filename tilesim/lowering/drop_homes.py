"""A constant that only its kept copies are made from needs no home: the host fills those itself."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilesim.base.constants import Values
from tilesim.base.dtypes import Array
from tilesim.layouts import Layout
from tilesim.lowering.member_values import deferred
from tilesim.program.actions import Preload, Stream
from tilesim.program.program import Draft, Purpose, Step
from tilesim.program.tree import Outline
from tilesim.program.variables import Value


def without_unread_homes(draft: Draft, names: Container[str]) -> Draft:
    """`names` are those of the constants that may lose theirs."""
    homes = {step.writes[0]: (step, values) for step, values in draft.constants}
    unread = {source for each, step in draft.preloads for source in _sources(each, step)}
    unread = {each for each in unread if draft.variables[each].name in names}
    unread.difference_update(*(step.reads for step in Outline(draft.body).leaves))
    # A copy that draws on a home which another program loads can only be made on the tiles.
    for preload, step in draft.preloads:
        if not homes.keys() >= set(sources := _sources(preload, step)):
            unread.difference_update(sources)
    constants = [loading for home, loading in homes.items() if home not in unread]
    preloads = []
    for preload, step in draft.preloads:
        if unread.isdisjoint(sources := _sources(preload, step)):
            preloads.append((preload, step))
        else:
            constants.append(_loading(preload, step, [homes[each] for each in sources], draft))
    variables = [
        replace(each, kind="temporary") if index in unread else each  # and so is never live
        for index, each in enumerate(draft.variables)
    ]
    return replace(draft, variables=variables, constants=constants, preloads=preloads)


def _sources(preload: Preload, step: Step) -> list[int]:
    return [step.variables[slot] for slot in preload.source.slots]


def _loading(
    preload: Preload, step: Step, homes: Sequence[tuple[Step, Values]], draft: Draft
) -> tuple[Step, Values]:
    copy, variable = preload.destination, step.variables[preload.destination.slots[0]]
    name = draft.variables[variable].name
    layouts = [each.action.value.layout for each, _ in homes if isinstance(each.action, Stream)]
    shown = functools.partial(_shown, preload.source.layout, layouts)
    stream = Stream("stream_in", name, Value(copy.layout, copy.dtype, (0,), 0), draft.target)
    purpose = Purpose("constant", name, inputs=(name,), chip=step.purpose.chip)
    return Step(stream, [variable], purpose), deferred(shown, [each for _, each in homes])


def _shown(view: Layout, homes: Sequence[Layout], *arrays: Array) -> Array:
    """What a view would show, if the arrays lay in their homes."""
    buffers = [np.empty((x.tiles, x.tile_elements.max()), arrays[0].dtype) for x in homes]
    for home, buffer, array in zip(homes, buffers, arrays):
        for place, elements in _boxes(home, [buffer]):
            elements[...] = array[place]
    shown = np.empty(view.shape, arrays[0].dtype)
    for place, elements in _boxes(view, buffers):
        shown[place] = elements
    return shown


def _boxes(layout: Layout, buffers: Sequence[Array]) -> Iterator[tuple[tuple[slice, ...], Array]]:
    size = buffers[0].itemsize
    for *axes, (tile, offset, source, _) in layout.rows.tolist():
        buffer = buffers[source]
        counts, strides = [axis[1] for axis in axes], [axis[3] * size for axis in axes]
        place = tuple(slice(start, start + n * step, step) for start, n, step, _ in axes)
        first = (tile * buffer.shape[1] + offset) * size
        yield place, np.ndarray(counts, buffer.dtype, buffer, first, strides)
