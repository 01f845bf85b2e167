"""Whether to rearrange a shared operand once before its multicast, or on every tile after it."""

from __future__ import annotations

from collections.abc import Callable

from tilesim.hardware.vertex_costs import start_cycles
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.program.variables import Value


def rearranged_first(
    b: Builder, value: Value, needed: Layout, in_shares: Callable[[], Layout]
) -> Value:
    """A copy in the layout `in_shares`, if that is the faster route to `needed`; or else `value`.

    There each tile holds a share of the block that it needs, and in that block's order. So it
    scatters only its share, and needs no buffer for the rest.
    """
    if value.origin in b.site.preloaded or not b.groups(needed).shared:
        return value
    direct = b.copy_cost(value, needed)
    # The multicast remains, so the work on the tiles must pay for an exchange and a scatter.
    target = b.target
    exchanging = target.sync_cycles + target.exchange_setup_cycles
    if direct.compute_cycles <= exchanging + target.launch_cycles + start_cycles(target):
        return value
    shares = in_shares()
    first = b.copy_cost(value, shares)
    if first.cycles >= direct.compute_cycles:
        return value
    if first.cycles + b.copy_cost(value.view(shares), needed).cycles >= direct.cycles:
        return value
    b.wants(value, needed)
    return b.fetch(value, shares)
