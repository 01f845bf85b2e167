"""`ts.fit`, `tilesim fit`, and the largest size."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

import tilesim as ts
from tilesim.base.options import Options
from tilesim.cli import main
from tilesim.compiler.fitter import Fitter
from tilesim.lab.largest import Sizer

MODEL = """
import numpy as np, tilesim as ts
def layer(batch=8, width=512):
    g = ts.Graph()
    weight = g.constant("w", np.eye(width, dtype="f"))
    g.output("y", g.input("x", (batch, width), "float32") @ weight)
    return g
"""


def layer():
    g = ts.Graph()
    g.output("y", g.input("x", (256, 256), "float32") @ g.constant("w", np.eye(256, dtype="f")))
    return g


def chip(size):
    return ts.Target.named("mk2", tiles=16, bytes_per_tile=size)


def test_fit_is_as_fast_as_any_strategy_that_fits():
    plan = ts.fit(layer(), chip(150_000))
    rivals = [ts.compile(layer(), chip(150_000), name).profile for name in ("unwind", "search")]
    assert plan.profile.fits
    assert plan.profile.cycles <= min(each.cycles for each in rivals if each.fits)
    proportion = plan.options.memory_proportion
    again = ts.compile(layer(), chip(150_000), plan.strategy, memory_proportion=proportion)
    assert again.profile == plan.profile


def test_if_nothing_fits_fit_says_what_would():
    with pytest.raises(ts.OutOfMemoryError) as refusal:
        ts.fit(layer(), chip(52_000))
    said = re.search(r"With precision=half it fits, (.*) \((.*), .*=(.*)\)", str(refusal.value))
    options = {"precision": "half", "memory_proportion": float(said[3])}
    half = ts.compile(layer(), chip(52_000), said[2], **options).profile
    assert half.fits
    assert said[1] == (
        f"with {half.max_tile_bytes:,} B on the fullest tile and {half.cycles:,} cycles"
    )


def test_fit_finds_the_fewest_chips():
    g = ts.Graph()
    x = g.input("x", (2, 256), "float32")
    for number in range(6):
        x = x @ g.constant(f"w{number}", np.eye(256, dtype="f"))
    g.output("y", x)
    # Each weight takes 16,384 B a tile, so a chip holds two.
    with pytest.raises(ts.OutOfMemoryError, match="With 3 chips, the fewest that hold it"):
        ts.fit(g, chip(48_000))


class Uneven:
    """Stands for a model whose memory dips at sizes that divide well."""

    def __init__(self, size, takes=lambda size: size % 2 == 0):
        if not takes(size):
            raise ts.Error("the model does not take this size")
        need = 26 * size - (300 if size % 16 == 0 else 0)
        floors = SimpleNamespace(max_tile_bytes=10 * size)
        profile = SimpleNamespace(max_tile_bytes=need, fits=need <= 1000, floors=floors)
        self.plan = SimpleNamespace(profile=profile, options=Options(), target=chip(1000))

    def by_rule(self, *_):
        return self.plan

    fastest = compiled = by_rule


def test_the_largest_size_lies_beyond_smaller_ones_that_do_not_fit():
    fitting = [size for size in range(2, 200, 2) if Uneven(size).plan.profile.fits]
    assert fitting[-2:] == [38, 48]
    assert Sizer(Uneven, Options(), lambda *_: None).find()[0] == 48


@pytest.mark.parametrize(
    ("takes", "largest"),
    [
        (lambda size: size % 7 == 0, 35),
        (lambda size: 5 <= size < 48, 38),
        (lambda size: size != 16, 48),
    ],
)
def test_the_largest_size_is_found_among_those_that_the_model_takes(takes, largest):
    assert Sizer(lambda size: Uneven(size, takes), Options(), lambda *_: None).find()[0] == largest


def command(capfd, *arguments):
    with pytest.raises(SystemExit) as end:
        main(["fit", "m.py:layer", "--tiles", "4", *arguments])
    return end.value.code, *capfd.readouterr()


def test_the_command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.py").write_text(MODEL)
    status, out, err = command(capfd, "--largest", "batch", "--json", "--save", "best.json")
    (result,) = json.loads(out)["results"]
    assert (status, result["fits"]) == (0, True)
    assert "batch=1 fits" in err
    # The weights take 262 kB a tile, and each row 1 kB.
    assert 64 <= result["dims"]["batch"] < 372
    assert json.loads((tmp_path / "best.json").read_text())["strategy"] == result["strategy"]

    status, out, _ = command(capfd, "--dim", "width=896")
    assert status == 1
    assert "the live tensors alone" in out
    assert "With precision=half it fits" in out

    status, _, err = command(capfd, "--largest", "bach")
    assert status == 2
    assert "did you mean 'batch'" in err


def test_a_fit_that_misses_by_far_searches_only_once_with_the_options_that_were_asked(monkeypatch):
    tried, compiled = [], Fitter.compiled

    def recorded(fitter, strategy, options):
        tried.append((strategy, options.precision, fitter._target.chips))
        return compiled(fitter, strategy, options)

    monkeypatch.setattr(Fitter, "compiled", recorded)
    with pytest.raises(ts.OutOfMemoryError, match="the smallest plan found"):
        ts.fit(layer(), chip(52_000))
    searches = [each for each in tried if each[0] != "unwind"]
    assert searches.count(("search", "model", 1)) == 1
    assert len(searches) <= 3


def test_fit_names_an_unknown_option():
    with pytest.raises(ts.Error, match="precision"):
        ts.fit(layer(), precission="half")
