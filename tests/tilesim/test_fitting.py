"""`ts.fit`, `tilesim fit`, and the largest size."""

import gc
import json
import re
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tilesim as ts
from tests.support.random_networks import RandomNetwork
from tilesim.base.options import Options
from tilesim.cli import main
from tilesim.compiler.fitter import Fitter
from tilesim.lab.largest import Sizer
from tilesim.lowering.builder import Builder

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


@pytest.mark.parametrize("seed", range(2, 5))
def test_a_fitters_plans_are_those_of_fresh_compilations(seed):
    graph, target = (
        RandomNetwork(seed).graph,
        ts.Target.named("mk2", tiles=8, bytes_per_tile=40_000),
    )
    fitter = Fitter(graph, target)
    for chips, strategy, options in [
        (1, "unwind", {}),
        (1, "unwind", {"memory_proportion": 0.002}),
        (2, "unwind", {"memory_proportion": 0.002}),
        (2, "unwind", {"tensor_parallel": 2}),
        (1, "unwind", {"precision": "half"}),
        (1, "unwind", {"precision": "half", "partials": "half"}),
        (3, "linear", {"weight_memory": "streaming"}),
        (1, ts.Search(moves=5), {}),
        (2, "unwind", {}),
    ]:
        shared = fitter.on(chips).compiled(strategy, Options(**options))
        fresh = ts.compile(graph, replace(target, chips=chips), strategy, **options)
        assert shared.profile == fresh.profile


def test_the_plan_that_fit_gives_holds_none_of_its_other_work(monkeypatch):
    made, finish = [], Builder.finish

    def watched(builder, outputs):
        made.append(weakref.ref(fragment := finish(builder, outputs)))
        return fragment

    monkeypatch.setattr(Builder, "finish", watched)
    plan = ts.fit(layer(), chip(64_000))
    gc.collect()
    used = {each.fragment for each in plan._placement.lowered.values()}
    assert len(made) > len(used)
    assert {each() for each in made} - {None} == used


@pytest.mark.parametrize("saved_on_one_chip", [None, 0.01, 0.25, 0.9])
@pytest.mark.parametrize("saved", [0.0, 0.12, 0.27, 0.45])
def test_the_fewest_chips_do_not_depend_on_what_an_earlier_search_saved(saved_on_one_chip, saved):
    def needs(chips, strategy):
        return 0.7 + 2 / chips - (saved if strategy != "unwind" else 0)

    class Modelled(Fitter):
        def compiled(self, strategy, options):
            size = needs(self.target.chips, strategy) * self.target.bytes_per_tile
            profile = SimpleNamespace(
                max_tile_bytes=size,
                fits=size <= self.target.bytes_per_tile,
                cycles=1,
                floors=SimpleNamespace(max_tile_bytes=1),
                memory=SimpleNamespace(by_kind={"temporary": np.array([size])}),
            )
            return SimpleNamespace(profile=profile, target=self.target, options=options)

    fitter = Modelled(layer(), chip(1 << 16))
    fitter._savings += [saved_on_one_chip] if saved_on_one_chip else []
    fewest = next(chips for chips in range(1, 9) if needs(chips, "search") <= 1)
    assert fitter.on_fewest_chips(Options()).target.chips == fewest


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
        tried.append((strategy, options.precision, fitter.target.chips))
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
