"""Moves that are reused for a rotated source must be those that it would get by itself."""

import numpy as np

from tilesim.layouts import blocked
from tilesim.layouts.shared_blocks import find_groups
from tilesim.layouts.transfers import MANY_MOVES, TransfersTo, transfer


def test_only_a_rotation_reuses_the_moves():
    by_rows, by_columns = blocked((128, 128), (128, 1)), blocked((128, 128), (1, 128))
    sources = [by_rows.rotated(by) for by in (0, 5, 127, 3)]
    sources += [by_rows.shifted(np.arange(128)), by_rows.reverse([0]), by_rows.rotated(9)]
    transfers, made = TransfersTo(by_columns, find_groups(by_columns)), []
    for source in sources:
        made.append(transfers.of(source))
        expected = transfer(source, by_columns).moves
        assert len(expected) >= MANY_MOVES
        np.testing.assert_array_equal(made[-1].moves.records, expected.records)
    assert [each is made[1] for each in made] == [False, True, True, True, False, False, False]
