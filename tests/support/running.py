"""Running plans so that a liveness bug shows."""

from dataclasses import replace

import numpy as np

import tilesim as ts
from tilesim.engine.engine import StrictEngine
from tilesim.passes.fold_constants import Folder


def run_on_garbage(plan, inputs, seed=0):
    """Run step by step, with random bytes wherever no live variable is before each step."""
    # Of programs that are compiled together, only the first loads a constant that they share.
    constants = [x for each in plan._runner.machine.programs for x in each.constants]
    program = replace(plan._assembly.program, constants=constants)
    engine, rng = StrictEngine(program), np.random.default_rng(seed)
    memory = engine.memory

    def scribble(step):
        edges = np.zeros(memory.member_bytes + 1, np.int8)
        for index, variable in enumerate(program.variables):
            written = variable.kind == "always_live" or program.first_use[index] < step
            if written and step <= program.last_use[index]:
                np.add.at(edges, memory.start(index), 1)
                np.add.at(edges, memory.start(index) + variable.bytes, -1)
        depth = np.cumsum(edges[:-1], dtype=np.int8)
        assert depth.max() <= 1, "two live variables share an address"
        for own in memory.bytes.reshape(program.members, -1):
            np.copyto(own, np.frombuffer(rng.bytes(len(depth)), np.uint8), where=depth == 0)

    dealer = plan._runner.dealer
    found = engine.run(dealer.inputs({name: np.asarray(x) for name, x in inputs.items()}), scribble)
    return {name: dealer.output(name, found, x.shape) for name, x in plan.outputs.items()}


def evaluate(function, *arrays, tiles=16, strategy="unwind", **target):
    """`function` of tensors like `arrays`, run on a small chip."""
    g = ts.Graph()
    inputs = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    g.output("y", function(*(g.input(name, a.shape, a.dtype) for name, a in inputs.items())))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=tiles, **target), strategy)
    result = plan.run(inputs, allow_overflow=True)["y"]
    assert run_on_garbage(plan, inputs)["y"].tobytes() == result.tobytes()
    return result


def folded(function, *arrays):
    """`function` of constants, worked out on the host by the ops' `evaluate`."""
    g = ts.Graph()
    constants = [g.constant(f"x{i}", array) for i, array in enumerate(arrays)]
    with g.folding():
        result = function(*constants)
    folder = Folder(g)
    assert folder.knows(result)
    return folder.values(result)
