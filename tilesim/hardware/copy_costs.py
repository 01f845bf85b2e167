"""What a transfer costs each tile: exchange, gathering and scattering, buffers and code."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.hardware import prices
from tilesim.hardware.target import Target
from tilesim.jit.dispatchers import helper, jit
from tilesim.layouts import Layout
from tilesim.layouts.records import (
    DEPTH,
    FROM,
    MOVE_OPERANDS,
    TO,
    home,
    loop_count,
    loop_stride,
    record_length,
)
from tilesim.layouts.shared_blocks import Groups
from tilesim.layouts.table import OFFSET, TILE
from tilesim.layouts.transfers import Transfer

WORD_BYTES = 4
MESSAGE_CODE_BYTES = 4
# A block that is copied within a tile is one entry in a vertex's list.
COPY_STATE_BYTES = 4
# A strided block with shorter runs goes through a buffer: a message a run would cost more in code.
LEAST_RUN_BYTES = 32
# As plain numbers, for Numba.
FAST_WORD, FAST_HALF = (float(prices.FAST_TRANSPOSE[size].item) for size in (4, 2))
SLOW_WORD, SLOW_HALF = (float(prices.SLOW_TRANSPOSE[size].item) for size in (4, 2))
WHOLE_RUN, RAGGED_RUN = prices.WHOLE_RUN_COPY.row, prices.RAGGED_RUN_COPY.row

# A tile's totals are these five figures for each of four kinds of block: what it sends, what
# arrives at the group that it leads, what it gives to its own group, and what it copies on itself.
BYTES, MESSAGES, CYCLES, BUFFER, COPIES = range(5)
SENT, ARRIVING, OWN, LOCAL = range(4)


@dataclass(frozen=True, eq=False)
class CopyCost:
    """Arrays over tiles, and two totals."""

    send_cycles: Array
    receive_cycles: Array
    cycles_before: Array  # on-tile copies, and gathering what is sent
    cycles_after: Array  # scattering what arrived
    buffer_bytes: Ints
    code_bytes: Ints
    state_bytes: Ints
    exchange_bytes: int
    copy_bytes: int


def price(transfer: Transfer, source: Layout, itemsize: int, target: Target) -> CopyCost:
    """Blocks travel in the receiver's order, or in the sender's if that takes less rearranging."""
    totals, _, twice = _tally(transfer, itemsize, target)
    costs = [_cost(totals, transfer.groups, source, itemsize, target)]
    if twice:
        totals, _, _ = _tally(transfer, itemsize, target, as_stored=True)
        costs.append(_cost(totals, transfer.groups, source, itemsize, target))
    return min(costs, key=lambda cost: cost.cycles_before.max() + cost.cycles_after.max())


def _cost(totals: Array, groups: Groups, source: Layout, itemsize: int, target: Target) -> CopyCost:
    # A tile gets what its group gets, but for the part that it holds itself.
    arriving = totals[ARRIVING].take(groups.leader, axis=1) if groups.shared else totals[ARRIVING]
    received = arriving - totals[OWN]
    # A multicast is sent once, also where the receivers' blocks overlap only in part.
    sent = totals[SENT]
    sent *= np.minimum(source.stored_elements * itemsize / np.maximum(sent[BYTES], 1), 1)
    fast, plain = target.shared_exchange_bytes_per_cycle, target.exchange_bytes_per_cycle
    rate = np.where(groups.paired, fast, plain) if groups.shared else plain
    copies = sent[COPIES] + received[COPIES] + totals[LOCAL, COPIES]
    return CopyCost(
        send_cycles=sent[BYTES] / target.exchange_bytes_per_cycle,
        receive_cycles=received[BYTES] / rate,
        cycles_before=sent[CYCLES] + totals[LOCAL, CYCLES],
        cycles_after=received[CYCLES].round(2),
        buffer_bytes=np.ceil(sent[BUFFER] + received[BUFFER]).astype(np.int64),
        code_bytes=np.ceil(sent[MESSAGES] + received[MESSAGES]).astype(np.int64)
        * MESSAGE_CODE_BYTES,
        state_bytes=np.ceil(copies).astype(np.int64) * COPY_STATE_BYTES,
        exchange_bytes=int(received[BYTES].sum()),
        copy_bytes=int(totals[LOCAL, BYTES].sum()),
    )


def traffic(transfer: Transfer, itemsize: int, target: Target, bins: int) -> Ints:
    """Bytes from each band of tiles to each other, for `bins` equal bands."""
    groups = transfer.groups
    band = np.arange(len(groups.leader)) * bins // target.tiles  # IO tiles take no part
    _, sizes, _ = _tally(transfer, itemsize, target)
    sender, leader = transfer.moves.home(FROM, TILE), transfer.moves.home(TO, TILE)
    leaders, group = np.unique(groups.leader, return_inverse=True)
    sent = np.bincount(group[leader] * bins + band[sender], sizes, len(leaders) * bins)
    sent = sent.reshape(-1, bins)
    matrix = np.zeros((bins, bins))
    np.add.at(matrix, band, sent[group])
    own = groups.leader[sender] == leader
    matrix[np.diag_indices(bins)] -= np.bincount(band[sender[own]], sizes[own], bins)
    return matrix.T.astype(np.int64)


def _tally(
    transfer: Transfer, itemsize: int, target: Target, as_stored: bool = False
) -> tuple[Array, Array, bool]:
    """The totals, each block's bytes, and whether one is transposed and then scattered too."""
    totals, sizes = np.zeros((4, 5, target.tiles)), np.empty(len(transfer.moves))
    records, groups, rate = transfer.moves.records, transfer.groups, target.copy_bytes_per_cycle
    twice = _add_up(records, groups.leader, groups.size, itemsize, rate, as_stored, totals, sizes)
    return totals, sizes, twice


@helper
def _stored_run(block: Ints, itemsize: int) -> tuple[int, bool]:
    """As `_runs` for the sender, were the block read in the order in which it lies there."""
    run, aligned = 1, _is_whole_words(home(block, FROM, OFFSET), itemsize)
    for _ in range(block[DEPTH]):
        for level in range(block[DEPTH]):
            if loop_stride(block, level, FROM) == run:
                run *= loop_count(block, level)
    for level in range(block[DEPTH]):
        stride = loop_stride(block, level, FROM)
        aligned &= 0 <= stride < run or _is_whole_words(stride, itemsize)
    return run, aligned and _is_whole_words(run, itemsize)


@helper
def _runs(block: Ints, side: int, itemsize: int) -> tuple[int, bool]:
    """The elements in each contiguous run on one side of a block, and if they are whole words."""
    run, growing = 1, True
    aligned = _is_whole_words(home(block, side, OFFSET), itemsize)
    for level in range(block[DEPTH]):
        count, stride = loop_count(block, level), loop_stride(block, level, side)
        if side == FROM and stride == 0:
            continue
        growing = growing and (stride == run or count == 1)
        if growing:
            run *= count
        else:
            aligned &= _is_whole_words(stride, itemsize)
    return run, aligned and _is_whole_words(run, itemsize)


@helper
def _is_whole_words(elements: int, itemsize: int) -> bool:
    return elements * itemsize % WORD_BYTES == 0


@helper
def _sides_divide_by(block: Ints, factor: int) -> bool:
    """Whether the two innermost loops make whole squares of `factor` by `factor` elements."""
    if block[DEPTH] < 2:
        return False
    return loop_count(block, 0) % factor == 0 and loop_count(block, 1) % factor == 0


@helper
def _copy_cycles(
    block: Ints, elements: int, run: int, whole: bool, size: int, rate: float
) -> float:
    """Rearranging a block on one tile: run by run, or element by element if that is faster."""
    if size == 4 and _sides_divide_by(block, 2):
        each = FAST_WORD
    elif size >= 4:
        each = SLOW_WORD
    elif size == 2 and run == 1 and _sides_divide_by(block, 4):
        each = FAST_HALF
    else:
        each = SLOW_HALF
    if run == 1:
        return elements * each
    run_cycles = np.ceil(run * size / rate) + (WHOLE_RUN if whole else RAGGED_RUN)
    return float(min(elements // run * run_cycles - 1, elements * each))


@jit
def _add_up(
    records: Ints,
    leader: Ints,
    sharers: Ints,
    size: int,
    rate: float,
    as_stored: bool,
    totals: Array,
    sizes: Array,
) -> bool:
    position, last_pair, twice = 0, -1, False
    for number in range(len(sizes)):
        block = records[position:]
        position += record_length(block, MOVE_OPERANDS)
        receiver, sender = home(block, TO, TILE), home(block, FROM, TILE)
        elements = distinct = 1
        for level in range(block[DEPTH]):
            elements *= loop_count(block, level)
            if loop_stride(block, level, FROM) != 0:
                distinct *= loop_count(block, level)
        sizes[number] = distinct * size
        to_run, to_whole = _runs(block, TO, size)
        from_run, from_whole = _runs(block, FROM, size)
        at_home = leader[sender] == receiver
        if at_home:
            repeats_one_value = loop_stride(block, 0, FROM) == 0
            run = to_run if repeats_one_value else min(to_run, from_run)
            whole = to_whole and from_whole
            totals[LOCAL, BYTES, sender] += elements * size
            totals[LOCAL, CYCLES, sender] += _copy_cycles(block, elements, run, whole, size, rate)
            totals[LOCAL, COPIES, sender] += 1
            if sharers[receiver] == 1:
                continue
        if from_run == 1 and loop_stride(block, 0, FROM) != 0:
            stored_run, stored_whole = _stored_run(block, size)
            if stored_run > 1:  # a transposition, which either end can make
                twice |= not to_whole or (to_run < elements and to_run * size < LEAST_RUN_BYTES)
                if as_stored:
                    from_run, from_whole, to_run, to_whole = stored_run, stored_whole, 1, False
        # Buffered blocks between the same two tiles travel as one message.
        pair = receiver * len(leader) + sender
        for kind in (SENT, ARRIVING, OWN):
            if kind == OWN and not at_home:
                continue
            if kind == SENT:
                count, run, whole = distinct, from_run, from_whole
            else:
                count, run, whole = elements, to_run, to_whole
            long_runs = run == count or run * size >= LEAST_RUN_BYTES
            total, tile = totals[kind], receiver if kind == ARRIVING else sender
            total[BYTES, tile] += distinct * size
            if whole and long_runs and count == distinct:
                total[MESSAGES, tile] += count // run
            else:
                if pair != last_pair:
                    total[MESSAGES, tile] += 1
                total[CYCLES, tile] += _copy_cycles(block, count, run, whole, size, rate)
                total[COPIES, tile] += 1
                total[BUFFER, tile] += -(-distinct * size // WORD_BYTES) * WORD_BYTES
        last_pair = pair
    return twice
