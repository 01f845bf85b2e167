from unittest import mock

from tests.support.random_programs import soak_case
from tilesim import ops


def test_the_soak_draws_every_op():
    spies = {name: mock.Mock(wraps=getattr(ops, name)) for name in ops.__all__}
    with mock.patch.multiple(ops, **spies):
        for seed in range(3000):
            soak_case(seed)
    assert [name for name, spy in spies.items() if not spy.called] == []
