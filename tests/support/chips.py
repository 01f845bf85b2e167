"""Random graphs on several chips."""

import numpy as np

import tilesim as ts
from tests.support.running import run_on_garbage


def scatter_ops(graph, chips, rng, in_order):
    """Give most ops a chip, as if they had been made inside `g.options(chip=)`."""
    drawn = rng.integers(chips, size=len(graph.nodes))
    for node, chip in zip(graph.nodes, np.sort(drawn) if in_order else drawn):
        if in_order or rng.random() < 0.8:
            node.context = node.context.with_placing(chip=int(chip))


def check_on_chips(case, chips, micro_batches, strategy="unwind", inplace=True, **keys):
    """Micro-batches are the case's inputs or zeros, in no pattern, so that a mix-up shows."""
    target = ts.Target.named("mk2", tiles=case.tiles, chips=chips, **keys)
    plan = ts.compile(case.graph, target, strategy, inplace, micro_batches=micro_batches)
    assert sum(step.cycles for step in plan.profile.steps) == plan.profile.cycles
    is_real = case.rng.random(micro_batches or 1) < 0.6
    is_real[case.rng.integers(len(is_real))] = True
    inputs = {
        name: np.stack([x if real else np.zeros_like(x) for real in is_real]).reshape(
            plan.inputs[name].shape
        )
        for name, x in case.inputs.items()
    }
    for result in (plan.run(inputs, allow_overflow=True), run_on_garbage(plan, inputs)):
        for name, expected in case.expected.items():
            for found in result[name].reshape(len(is_real), *expected.shape)[is_real]:
                np.testing.assert_array_equal(found, expected, strict=True)
    return plan
