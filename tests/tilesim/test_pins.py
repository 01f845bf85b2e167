"""Seeing and changing the layouts and splits of a model's inner tensors."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle
from tilesim import ops

CHIP = ts.Target.named("mk2", tiles=8)
RNG = np.random.default_rng(0)
X, W, K = (RNG.standard_normal(shape, np.float32) for shape in ((16, 64), (64, 32), (8, 2, 3, 3)))
HIDDEN = ts.layouts.blocked((16, 32), (2, 2))


def model():
    g = ts.Graph()
    hidden = g.rename(g.input("x", X.shape, "float32") @ g.constant("w", W), "product")
    hidden = g.rename(ops.relu(hidden), "hidden")
    image = ops.reshape(hidden, (1, 2, 16, 16))
    g.output("image", g.rename(ops.conv(image, K, np.ones(8, "f"), padding=1), "conv"))
    g.output("y", g.rename(hidden @ ops.transpose(hidden), "gram"))
    return g


def owners(layout):
    return oracle.owners(layout).tolist()


def assert_right(plan, tolerance=1e-4):
    hidden = np.maximum(X @ W, 0)
    expected = hidden @ hidden.T
    assert np.abs(plan.run({"x": X})["y"] - expected).max() < tolerance * expected.max()


def chosen(plan, name):
    (split,) = [each for each in plan.splits(name) if each.chosen]
    return split.text


@pytest.mark.parametrize("strategy", ["linear", "popart", "search"])
def test_pins_hold_under_every_strategy_in_files_and_in_saved_choices(strategy, tmp_path):
    g = model()
    first = ts.compile(g, CHIP)
    picked = {name: first.splits(name)[5] for name in ("product", "conv")}
    g.pin("hidden", HIDDEN)
    for name, split in picked.items():
        assert not split.chosen
        g.pin_split(name, split)
    plan = ts.compile(g, CHIP, strategy)
    plan.save(tmp_path / "c.json")
    ts.save(g, tmp_path / "m.onnx")
    loaded = ts.load(tmp_path / "m.onnx")
    for each in (
        plan,
        ts.compile(loaded, CHIP, strategy),
        ts.compile(g, CHIP, tmp_path / "c.json"),
    ):
        assert each.profile == plan.profile
        assert owners(each.layout("hidden")) == owners(HIDDEN)
        for name, split in picked.items():
            assert split.text in each.explain(name) + each.explain(f"{name}{split.part}")
    assert "It is pinned" in plan.explain("hidden")
    assert_right(plan)
    with pytest.raises(ts.Error, match="pinned splits"):
        ts.compile(model(), CHIP, tmp_path / "c.json")


@pytest.mark.parametrize(
    "options", [{"precision": "half"}, {"micro_batches": 2}, {"chips": 2}, {"recompute": True}]
)
def test_pins_survive_the_passes(options):
    g, options = model(), dict(options)
    split = ts.compile(g, CHIP).splits("product")[5]
    g.pin("hidden", HIDDEN)
    g.pin_split("product", split)
    g.rename(g.tensors[2], "renamed")
    if options.pop("recompute", False):
        g = ts.training(g, "mse", recompute=True)
    plan = ts.compile(g, ts.Target(tiles=8, chips=options.pop("chips", 1)), **options)
    assert owners(plan.layout("hidden")) == owners(HIDDEN)
    assert chosen(plan, "renamed") == split.text


def test_a_pin_is_unwound_from_and_then_costs_nothing():
    g = ts.Graph()
    g.output("y", ops.exp(inner := ops.relu(g.input("x", (16, 32), "float32"))))
    g.pin(inner, HIDDEN)
    plan = ts.compile(g, CHIP)
    assert owners(plan.layout("x")) == owners(HIDDEN)
    assert plan.profile.exchange_bytes == plan.profile.copy_bytes == 0


def test_a_pin_on_a_view_of_a_state_keeps_its_old_value():
    g = ts.Graph()
    a, b = (g.state(name, np.full((16, 32), n, "f"), HIDDEN) for n, name in enumerate("ab"))
    g.pin(view := ops.reshape(ops.reshape(a, (-1,)), a.shape), HIDDEN)
    g.update(a, b)
    g.update(b, view)
    g.output("y", b + 0)
    plan = ts.compile(g, CHIP)
    assert [plan.run({})["y"][0, 0] for _ in range(3)] == [1, 0, 1]


def test_a_wish_is_what_unwinding_gives_and_is_carried_through_a_composite():
    wanted, plain = ts.compile(model(), CHIP), ts.compile(model(), CHIP, "linear")
    for index, name in enumerate("xw"):
        assert owners(plain.wish("product", index)) == owners(wanted.layout(name))
    assert plain.wish("conv", 0).shape == (1, 2, 16, 16)
    assert plain.wish("conv", 2).shape == (8,)


def test_splits_come_fastest_first_and_their_estimates_rank_real_plans():
    splits = ts.compile(model(), CHIP).splits("product")
    assert [each.cycles for each in splits] == sorted(each.cycles for each in splits)
    cycles = []
    for split in (splits[0], splits[-1]):
        (g := model()).pin_split("product", split)
        steps = ts.compile(g, CHIP).profile.steps
        cycles.append(sum(step.cycles for step in steps if step.name == "product"))
    assert 2 * cycles[0] < cycles[1]
    assert ts.compile(model(), CHIP).splits("hidden") == []


def test_a_gather_has_splits_too():
    g = ts.Graph()
    table = g.constant("table", np.ones((4096, 64), "f"))
    g.output("y", ops.gather(table, g.input("ids", (512,), "int32")))
    other = next(each for each in ts.compile(g, CHIP).splits("y") if not each.chosen)
    g.pin_split("y", other)
    assert chosen(ts.compile(g, CHIP), "y") == other.text


def test_what_is_not_this_tensors_is_refused():
    g = model()
    plan = ts.compile(g, ts.Target(tiles=64))
    with pytest.raises(ts.Error, match=r"made by a matmul from .* plan.splits\('gram'\)"):
        g.pin_split("gram", plan.splits("product")[0])
    with pytest.raises(ts.Error, match="expected a Split"):
        g.pin_split("gram", (2, 2))
    with pytest.raises(ts.Error, match=r"but the tensor has \(16, 16\)"):
        g.pin("gram", HIDDEN)
    with pytest.raises(ts.Error, match=r"0 is 'x', 1 is 'w'\) must be at most 1"):
        plan.wish("product", 2)
    with pytest.raises(ts.Error, match="no op makes 'x'"):
        plan.wish("x", 0)
    with pytest.raises(ts.Error, match="index of a step must be at most"):
        plan.profile.tile_cycles(len(plan.profile.steps))
    g.pin_split("product", plan.splits("product")[0])
    with pytest.raises(ts.Error, match=r"pinned split of matmul 'product'.*at most 2 tiles"):
        ts.compile(g, ts.Target(tiles=2))


def test_one_step_across_the_tiles():
    g = ts.Graph()
    x = g.input("x", (64, 64), "float32", ts.layouts.blocked((64, 64), (2, 1)))
    g.output("y", ops.exp(ops.remap(x, ts.layouts.blocked((64, 64), (4, 1)).on(8).rotated(4))))
    profile = ts.compile(g, CHIP).profile
    copy, compute = (step for step in profile.steps if step.cycles)
    assert profile.tile_cycles(compute.index).tolist() == [0] * 4 + [compute.cycles] * 4
    sending, receiving = profile.tile_cycles(copy.index)[[0, 4]]
    assert sending == copy.cycles and sending - receiving == 16 * 64 * 4 / 4
    expected = np.zeros((8, 8))
    expected[[0, 0, 1, 1], [4, 5, 6, 7]] = 16 * 64 * 4
    assert profile.exchange_matrix(8, copy.index).tolist() == expected.tolist()
    assert not profile.exchange_matrix(8, step=compute.index).any()


def printed_names(profile):
    names = {name for step in profile.steps for name in (step.name, step.label, *step.tensors)}
    return names | {variable.name for variable, *_ in profile.memory.lifetimes()}


@pytest.mark.parametrize(
    ("strategy", "chips", "options"),
    [
        ("search", 1, {"rearrange": "device", "precision": "half"}),
        ("unwind", 2, {"micro_batches": 4}),
    ],
)
def test_every_name_in_a_profile_can_be_looked_up(strategy, chips, options):
    g = ts.Graph()
    x = g.input("x", (32, 64), "float32")
    for layer in range(4):
        with g.options(chip=layer * chips // 4):
            x = ops.softmax(x @ g.constant(f"w{layer}", np.ones((64, 64), "f")))
    g.output("y", x)
    g = ts.training(g, "mse", recompute=True) if chips > 1 else g
    plan = ts.compile(g, ts.Target(tiles=8, chips=chips), strategy, **options)
    for name in printed_names(plan.profile):
        assert plan.layout(name).elements and "tiles, at most" in plan.explain(name)


def test_explain_tells_of_kept_copies_under_saved_choices(tmp_path):
    g = ts.Graph()
    g.output("y", g.input("x", (512, 64), "float32") @ g.constant("w", W))
    ts.compile(g, CHIP, "search").save(tmp_path / "c.json")
    plan = ts.compile(g, CHIP, tmp_path / "c.json")
    (size,) = [x.bytes for x in plan.profile.memory.live(0) if x.name.startswith("w copy")]
    for name in ("w", "y"):
        assert f"keeps a copy of 'w': {size:,} B" in plan.explain(name)
