"""Replicas, tensor-parallel chips and streamed weights, at the sizes that people use."""

import pytest

import tilesim as ts
from bench.fidelity import TRAINING
from bench.timing import cpu_timer
from tilesim.workloads import WORKLOADS
from tilesim.workloads.models import _attention, _feed_forward, _norm

LLAMA_8B = {"layers": 32, "hidden": 4096, "heads": 32, "kv_heads": 8, "inner": 14_336}
LLAMA_8B |= {"vocabulary": 128_256, "tied": 0, "prompt": 32, "context": 1024}


@pytest.mark.parametrize("row", TRAINING[:2], ids=lambda row: f"{row.replicas} replicas")
def test_resnet_on_replicas_takes_silicons_time(row):
    profile = row.profile()
    meeting = {total.name: total.cycles for total in profile.by_type}["all_reduce"]
    print(f"{profile.seconds / row.seconds:.2f} of silicon, with {meeting:,} cycles in all-reduces")
    assert profile.fits and profile.seconds == pytest.approx(row.seconds, rel=0.15)


def test_replicas_take_no_longer_to_compile(in_turn):
    many = TRAINING[1]
    one = many._replace(replicas=1)
    label = "ResNet-50's training: compile 64 replicas / 1"
    in_turn(label, cpu_timer(many.profile), cpu_timer(one.profile), rounds=3, at_most=1.5)


def test_four_chips_share_two_wide_layers():
    g = ts.Graph()
    x = g.input("x", (1, 512, 4096), "float32")
    for layer in range(2):
        with g.scope(f"layer{layer}"):
            x += _attention(_norm(x, "norm1"))
            x += _feed_forward(_norm(x, "norm2"))
    g.output("y", x)
    one, four = (
        ts.compile(g, ts.Target.named("mk2", chips=n), precision="half", tensor_parallel=n).profile
        for n in (1, 4)
    )
    print(f"Four chips take {four.cycles / one.cycles:.2f} of one chip's time")
    assert {total.name: total.ops for total in four.by_type}["all_reduce"] == 4
    assert four.fits and four.cycles < 0.65 * one.cycles


@pytest.mark.parametrize(
    ("chips", "options"), [(32, {"tensor_parallel": 8}), (1, {"weight_memory": "streaming"})]
)
def test_a_llama_of_eight_billion_fits(chips, options):
    target = ts.Target.named("mk2", chips=chips)
    profile = ts.compile(
        WORKLOADS["llama"](**LLAMA_8B), target, precision="half", **options
    ).profile
    print(f"{1 / profile.total_seconds:.3g} tokens a second, {profile.max_tile_bytes:,} B a tile")
    assert profile.fits
    assert profile.streaming_bytes / profile.seconds <= 1e9 * target.streaming_gb_per_second
