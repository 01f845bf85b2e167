import pytest

import tilesim as ts
from tilesim.lab.drift import drift
from tilesim.lab.gates import baseline_path
from tilesim.lab.models import resolve_model
from tilesim.lab.samples import sample

OLD = {"cycles": 1000, "exchange_bytes": 0, "total_bytes": 8, "max_tile_bytes": 1, "fits": True}


@pytest.mark.parametrize(
    ("name", "value", "drifts"),
    [
        ("cycles", 1003, False),
        ("cycles", 1004, True),
        ("cycles", 996, True),
        ("exchange_bytes", 1, True),
        ("fits", False, True),
    ],
)
def test_drift_is_beyond_the_tolerance_either_way(name, value, drifts):
    assert [change.name for change in drift(OLD, {**OLD, name: value}, 0.3)] == [name] * drifts


@pytest.mark.parametrize(
    ("dtype", "bounds", "least", "most"),
    [
        ("uint8", None, 0, 255),
        ("int64", None, 0, 1),
        ("bool", None, 0, 1),
        ("int8", (-500, 3), -128, 2),
        ("float16", (1, 1 + 2**-9), 1, 1 + 2**-10),
    ],
)
def test_samples_cover_their_range_and_stay_in_it(dtype, bounds, least, most):
    values = sample(ts.Graph().input("x", (9000,), dtype, sample=bounds), 0)
    assert (values.dtype, values.min(), values.max()) == (dtype, least, most)


def test_an_axis_of_two_dims_settles_one_once_the_other_is_given():
    dims = resolve_model("attention").dims_for({"x": (2, 5, 12)}, {"heads": 3})
    assert dims == {"batch": 2, "sequence": 5, "heads": 3, "head_size": 4}


def test_tests_never_share_a_baseline_file(tmp_path):
    names = ["t[a/b]", "t[a:b]", "t[a_b]", "t[A_b]", "t" * 300, "t" * 301]
    paths = [baseline_path(tmp_path / "test_x.py", [name]) for name in names]
    assert len({path.name.lower() for path in paths}) == len(names)
    assert {path.parent for path in paths} == {tmp_path / "tilesim_baselines" / "test_x"}
