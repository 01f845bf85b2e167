import html

import pytest

from tilesim.reports.labels import LONGEST_LABEL, shortened, whole

LAYERS = [
    f"matmul '/bert/encoder/layer.{n}/attention/self/{part}/MatMul_output_0'"
    for n in (3, 11)
    for part in ("query", "key")
]


@pytest.mark.parametrize("names", [LAYERS, [f"{'a' * 60}{n}{'z' * 60}" for n in range(12)]])
def test_short_names_stay_apart(names):
    short = shortened(names)
    assert len(set(short)) == len(names) and max(map(len, short)) <= LONGEST_LABEL


def test_a_short_name_keeps_its_layer_and_its_role():
    assert "layer.3/" in shortened(LAYERS)[0] and "query" in shortened(LAYERS)[0]
    assert "layer.3/" in shortened(LAYERS[:1])[0]
    assert shortened(["a/b c", "a/b c"]) == ["a/b c", "a/b c"]


def test_a_tooltip_has_the_whole_name(awkward):
    name = LAYERS[0] + awkward
    assert html.unescape(whole(name).replace("<br>", "")) == name
