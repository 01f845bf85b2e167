"""`tilesim run`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.cli import terminal
from tilesim.cli.one_plan import Request
from tilesim.cli.options import require_writable
from tilesim.cli.progress_display import working
from tilesim.cli.status import Status
from tilesim.compiler.plan import Plan
from tilesim.display.vocabulary import seconds_text
from tilesim.formats.arrays import write_arrays
from tilesim.lab.model_data import Fitted, made_up_inputs
from tilesim.lab.samples import only_value


def run(
    request: Request, inputs: Sequence[str], output: Path | None, seed: int, allow_overflow: bool
) -> Status:
    require_writable(output)
    if output and output.suffix.lower() == ".npy":
        raise Error(f"outputs are saved by name in a .npz file; try {output.with_suffix('.npz')}")
    with working():
        compile = request.compiler()
        fitted = Fitted(request.resolved_model(), request.dims, inputs, request.options)
        plan = compile(fitted.graph)
        given = fitted.arrays(plan)
        if not plan.profile.fits:
            terminal.note(plan.profile.memory.overflow())
            if not allow_overflow:
                terminal.note("Use more --chips or another strategy, or pass --allow-overflow.")
                return Status.NOT_MET
        made_up = made_up_inputs(plan, given, seed)
        for filling, names in _fillings(plan, made_up, seed).items():
            terminal.note(f"No --input for {', '.join(map(repr, names))}: filled with {filling}.")
        for name in fitted.pictures:
            if plan.inputs[name].dtype.kind == "f":
                terminal.note(f"Input {name!r} gets its pixels unscaled, from 0 to 255.")
        outputs = plan.run({**given, **made_up}, allow_overflow)
    if output:
        write_arrays(output, {**{name: plan.state(name) for name in plan.states}, **outputs})
    terminal.heading(request.title(plan, fitted.dims))
    _show_outputs(outputs)
    cycles, time, target = plan.profile.cycles, seconds_text(plan.profile.seconds), plan.target
    terminal.say(f"\nAn estimated {cycles:,} cycles: {time} at {target.clock_ghz:g} GHz.")
    terminal.say(f"Wrote {output}" if output else "To keep the outputs, pass --output OUT.npz.")
    return Status.FINE


def _show_outputs(outputs: Mapping[str, Array]) -> None:
    rows = [(name, str(x.dtype), str(x.shape), *_statistics(x)) for name, x in outputs.items()]
    terminal.table(("output", "dtype", "shape", "min", "mean", "max"), rows, numbers=range(1, 6))


def _statistics(array: Array) -> list[str]:
    if not array.size:
        return [""] * 3
    with np.errstate(all="ignore"):
        values = array.min(), array.mean(dtype=np.float64), array.max()
    return [f"{x:.4g}" if isinstance(x, np.floating) else f"{int(x):,}" for x in values]


def _fillings(plan: Plan, made_up: Iterable[str], seed: int) -> dict[str, list[str]]:
    """An input such as an attention mask has a range of only one value."""
    fillings = defaultdict(list)
    for name in made_up:
        value = only_value(plan.inputs[name])
        fillings[f"random data from seed {seed}" if value is None else str(value)].append(name)
    return fillings
