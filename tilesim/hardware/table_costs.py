"""How the vertices of gathers and scatters share their work. Sizes are arrays over tiles."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.dtypes import DType
from tilesim.hardware import prices, vertex_costs
from tilesim.hardware.copy_costs import WORD_BYTES
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div, vector_width


def gather(target: Target, dtype: DType, indices: Any, width: Any, held: Any) -> Any:
    """The workers share out the indices, of which the share `held` name rows on this tile."""
    each = ceil_div(indices, target.workers)
    hits = np.ceil(each * held)
    work = prices.GATHER.work(hits, hits * ceil_div(width, vector_width(dtype)))
    return prices.GATHER.cycles(target, work + prices.GATHER_MISS.work(each - hits))


def scatter(target: Target, seen: Any, hits: Any, width: Any) -> Any:
    """The workers share out the rows, so each looks at `seen` indices to find its `hits`."""
    misses = prices.SCATTER_MISS.work(np.maximum(seen - hits, 0))
    return prices.SCATTER.cycles(target, prices.SCATTER.work(hits, hits * width) + misses)


def block_numbers(target: Target, indices: Any) -> Any:
    return vertex_costs.elementwise(target, prices.BLOCK_NUMBER.of_floats, 2, indices)


def add_to(target: Target, dtype: DType, elements: Any) -> Any:
    return vertex_costs.elementwise(target, prices.LOOPS["add"].of(dtype), 2, elements)


def listed_row(target: Target, dtype: DType, width: int, terms: Any) -> Any:
    """Making one row from listed ones: a copy of the first, and an addition for each other."""
    size, (cycles, elements) = width * dtype.itemsize, prices.LOOPS["add"].of(dtype)
    whole_words = size % WORD_BYTES == 0
    copy = prices.LISTED_COPY[whole_words].work(1) + np.ceil(size / target.copy_bytes_per_cycle)
    addition = prices.LISTED_TERM.work(1) + cycles * ceil_div(width, elements)
    return copy + np.maximum(terms - 1, 0) * addition
