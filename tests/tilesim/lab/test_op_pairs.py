import numpy as np
import pytest

import tilesim as ts
from tilesim.lab.drift import op_changes
from tilesim.lab.figures import IDENTITY, figures
from tilesim.lab.op_pairs import paired


def recorded(layers, with_identities=True):
    g = ts.Graph()
    x = g.input("x", (8, 16), "float32")
    for name, width in layers.items():
        x = ts.ops.relu(x @ g.constant(name, np.ones((x.shape[1], width), "f")))
    g.output("y", x)
    result = figures(ts.compile(g, ts.Target.named("mk2", tiles=4), "linear"))
    for share in () if with_identities else result["ops"].values():
        del share[IDENTITY]
    return result


@pytest.mark.parametrize("with_identities", [True, False])
def test_an_inserted_op_is_added_and_the_later_ones_are_themselves(with_identities):
    old = recorded({"a": 32, "b": 48, "c": 64}, with_identities)
    new = recorded({"a": 32, "extra": 32, "b": 48, "c": 64})
    olds_of = paired(old["ops"], new["ops"])
    assert [olds_of.get(f"matmul 'matmul:{n}'") for n in (1, 2, 3, 4)] == [
        "matmul 'matmul:1'",
        None,
        "matmul 'matmul:2'",
        "matmul 'matmul:3'",
    ]
    assert op_changes(old, new)[0].startswith("Added: matmul 'matmul:2', relu")


def test_equal_layers_are_told_apart_by_their_weights():
    old, new = recorded(dict.fromkeys("abcd", 16)), recorded(dict.fromkeys("acd", 16))
    assert op_changes(old, new)[0].startswith("Removed: matmul 'matmul:2', relu 'relu:2'")


def test_a_resized_op_is_changed_and_not_replaced():
    lines = op_changes(recorded({"a": 32, "b": 16}), recorded({"a": 32, "b": 256}))
    assert [line for line in lines if not line.startswith("Changed")] == []
    assert "matmul 'matmul:2'" in lines[0]


def test_ops_that_change_places_are_still_paired():
    old = {f"op '{n}'": {IDENTITY: n} for n in range(4)}
    new = {f"op '{n}'": {IDENTITY: was} for n, was in enumerate([2, 3, 0, 1])}
    assert paired(old, new) == {f"op '{n}'": f"op '{(n + 2) % 4}'" for n in range(4)}
