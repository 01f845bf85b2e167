"""What a transfer costs each tile: exchange, gathering and scattering, buffers and code."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilesim.dtypes import Array, Ints
from tilesim.hardware.target import Target
from tilesim.jit import helper, jit
from tilesim.layouts import Layout
from tilesim.layouts.table import COUNT, HOME, STRIDE, TILE
from tilesim.layouts.transfers import FROM, TO, Transfer

WORD_BYTES = 4
MESSAGE_CODE_BYTES = 4
# A strided block with shorter runs goes through a buffer: a message a run would cost more in code.
LEAST_RUN_BYTES = 32

BYTES, MESSAGES, CYCLES, BUFFER = range(4)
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
    exchange_bytes: int
    copy_bytes: int


def price(transfer: Transfer, source: Layout, itemsize: int, target: Target) -> CopyCost:
    groups = transfer.groups
    totals, _ = _tally(transfer, itemsize, target)
    # A tile gets what its group gets, but for the part that it holds itself.
    received = totals[ARRIVING][:, groups.leader] - totals[OWN]
    # A multicast is sent once, also where the receivers' blocks overlap only in part.
    sent = totals[SENT]
    sent *= np.minimum(_stored(source) * itemsize / np.maximum(sent[BYTES], 1), 1)
    neighbour = np.minimum(np.arange(target.tiles) ^ 1, target.tiles - 1)
    paired = (groups.leader == groups.leader[neighbour]) & (neighbour != np.arange(target.tiles))
    rate = np.where(paired, target.shared_exchange_bytes_per_cycle, target.exchange_bytes_per_cycle)
    return CopyCost(
        send_cycles=sent[BYTES] / target.exchange_bytes_per_cycle,
        receive_cycles=received[BYTES] / rate,
        cycles_before=sent[CYCLES] + totals[LOCAL, CYCLES],
        cycles_after=received[CYCLES].round(2),
        buffer_bytes=np.ceil(sent[BUFFER] + received[BUFFER]).astype(np.int64),
        code_bytes=np.ceil(sent[MESSAGES] + received[MESSAGES]).astype(np.int64)
        * MESSAGE_CODE_BYTES,
        exchange_bytes=int(received[BYTES].sum()),
        copy_bytes=int(totals[LOCAL, BYTES].sum()),
    )


def traffic(transfer: Transfer, itemsize: int, target: Target, bins: int) -> Ints:
    """Bytes from each band of tiles to each other, for `bins` equal bands."""
    groups, band = transfer.groups, np.arange(target.tiles) * bins // target.tiles
    _, sizes = _tally(transfer, itemsize, target)
    sender, leader = transfer.moves.home(FROM, TILE), transfer.moves.home(TO, TILE)
    leaders, group = np.unique(groups.leader, return_inverse=True)
    sent = np.bincount(group[leader] * bins + band[sender], sizes, len(leaders) * bins)
    sent = sent.reshape(-1, bins)
    matrix = np.zeros((bins, bins))
    np.add.at(matrix, band, sent[group])
    own = groups.leader[sender] == leader
    matrix[np.diag_indices(bins)] -= np.bincount(band[sender[own]], sizes[own], bins)
    return matrix.T.astype(np.int64)


def _stored(source: Layout) -> Array:
    """The elements that each tile holds, not counting the repeats of a broadcast."""
    if not source.is_broadcast:
        return source.tile_elements
    axes = source.rows[:, :HOME]
    distinct = np.where(axes[..., STRIDE] == 0, 1, axes[..., COUNT]).prod(axis=1)
    return np.bincount(source.row_tiles, distinct, source.tiles)


def _tally(transfer: Transfer, itemsize: int, target: Target) -> tuple[Array, Array]:
    totals, sizes = np.zeros((target.tiles, 4, 4)), np.empty(len(transfer.moves))
    groups, rate = transfer.groups, target.copy_bytes_per_cycle
    _add_up(transfer.moves.records, groups.leader, groups.size, itemsize, rate, totals, sizes)
    return np.ascontiguousarray(totals.transpose(1, 2, 0)), sizes


@helper
def _runs(record: Ints, side: int, itemsize: int) -> tuple[int, bool]:
    """The elements in each contiguous run on one side of a block, and if they are whole words."""
    run, growing, bits = 1, True, record[2 + 3 * side]
    for level in range(record[0]):
        count, stride = record[7 + 3 * level], record[8 + 3 * level + side]
        if side == FROM and stride == 0:
            continue
        growing = growing and (stride == run or count == 1)
        if growing:
            run *= count
        else:
            bits |= stride
    return run, (bits | run) * itemsize % WORD_BYTES == 0


@helper
def _copy_cycles(
    record: Ints, elements: int, run: int, whole: bool, size: int, rate: float
) -> float:
    """Rearranging a block on one tile: run by run, or element by element if that is faster."""
    sides = record[7] | (record[10] if record[0] > 1 else 1)
    if size >= 4:
        each = 0.75 if size == 4 and sides % 2 == 0 else 2.0
    else:
        each = 0.25 if size == 2 and sides % 4 == 0 and run == 1 else 2.5
    if run == 1:
        return elements * each
    runs = elements // run
    # A run that starts or ends inside a word needs a read and a write at each end.
    return min(runs * (np.ceil(run * size / rate) + (1 if whole else 5)) - 1, elements * each)


@jit
def _add_up(
    records: Ints, leader: Ints, sharers: Ints, size: int, rate: float, totals: Array, sizes: Array
) -> None:
    position, last_pair = 0, -1
    for block in range(len(sizes)):
        record = records[position:]
        position += 7 + 3 * record[0]
        receiver, sender = record[1], record[4]
        elements = distinct = 1
        for level in range(record[0]):
            elements *= record[7 + 3 * level]
            distinct *= record[7 + 3 * level] if record[9 + 3 * level] else 1
        sizes[block] = distinct * size
        to_run, to_whole = _runs(record, TO, size)
        from_run, from_whole = _runs(record, FROM, size)
        at_home = leader[sender] == receiver
        if at_home:
            run = to_run if record[9] == 0 else min(to_run, from_run)
            whole = to_whole and from_whole
            totals[sender, LOCAL, BYTES] += elements * size
            totals[sender, LOCAL, CYCLES] += _copy_cycles(record, elements, run, whole, size, rate)
            if sharers[receiver] == 1:
                continue
        # Buffered blocks between the same two tiles travel as one message.
        pair = receiver * len(leader) + sender
        for end in range(3 if at_home else 2):
            count, run, whole = (
                (distinct, from_run, from_whole) if end == SENT else (elements, to_run, to_whole)
            )
            direct = whole and (run == count or run * size >= LEAST_RUN_BYTES) and count == distinct
            own = totals[receiver if end == ARRIVING else sender, end]
            own[BYTES] += distinct * size
            if direct:
                own[MESSAGES] += count // run
            else:
                own[MESSAGES] += pair != last_pair
                own[CYCLES] += _copy_cycles(record, count, run, whole, size, rate)
                own[BUFFER] += -(-distinct * size // WORD_BYTES) * WORD_BYTES
        last_pair = pair
