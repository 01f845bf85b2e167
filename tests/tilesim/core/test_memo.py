import weakref

import numpy as np

from tilesim.lowering.memo import MOST_RECENT, Memo


def test_trimming_frees_only_what_nothing_uses():
    memo = Memo()
    in_use, unused = memo.call(np.zeros, 1), weakref.ref(memo.call(np.zeros, 2))
    asked_for = weakref.ref(memo.call(np.zeros, 3))
    for function in (abs, str, float):
        for number in range(MOST_RECENT + 1):
            memo.call(function, number)
        assert memo.call(np.zeros, 3) is asked_for()
        memo.trim()
    assert unused() is None
    assert memo.call(np.zeros, 1) is in_use
