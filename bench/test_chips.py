"""GPT-2 large on four chips."""

import time

import tilesim as ts
from tilesim.workloads.models import gpt2


def test_gpt2_large_on_four_chips(report):
    graph = gpt2(layers=36, hidden=1280)

    def planned(chips, micro_batches):
        start, target = time.process_time(), ts.Target.named("mk2", chips=chips)
        profile = ts.compile(graph, target, precision="half", micro_batches=micro_batches).profile
        return profile, time.process_time() - start

    assert not planned(1, None)[0].fits
    (_, on_one), (lone, _), (piped, _) = planned(1, 8), planned(4, None), planned(4, 64)
    (_, few), (_, many) = planned(4, 8), planned(4, 2048)
    assert lone.fits and piped.fits
    assert piped.cycles / 64 < 0.4 * lone.cycles
    report(
        "GPT-2 large: one of 64 micro-batches / a lone one", piped.cycles / 64 / lone.cycles, 0.4
    )
    report("GPT-2 large: compile 2,048 micro-batches / 8", many / few, 1.5)
    report("GPT-2 large: compile for 4 chips / 1", few / on_one, None)
