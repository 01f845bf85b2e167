"""`tilesim fit`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import tilesim as ts
from tilesim.base.errors import Error
from tilesim.cli import terminal
from tilesim.cli.compare_tables import show_standings
from tilesim.cli.one_plan import Request
from tilesim.cli.options import require_writable
from tilesim.cli.progress_display import working
from tilesim.cli.status import Status
from tilesim.compiler.fit import verdict, ways_out
from tilesim.compiler.fitter import Fitter
from tilesim.compiler.spreads import best_spreads, spread_lines
from tilesim.display.text import counted
from tilesim.lab.figures import Result, figures
from tilesim.lab.largest import Sizer, Trial
from tilesim.lab.results import baseline_text
from tilesim.strategies.saved.reader import is_choices_file


def fit(request: Request, largest: str | None, as_json: bool, save: Path | None) -> Status:
    if save is not None and not is_choices_file(str(save)):
        raise Error(f"--save: the name of a file of choices ends in .json, unlike {save}")
    require_writable(save)
    with working():
        target = request.machine()
        model = request.resolved_model()
        dims = request.dims
        if largest is None:
            fitter = Fitter(model.build(dims), target)
            plan = fitter.fastest(request.options)
        else:
            if largest in dims:
                raise Error(f"--largest {largest} finds that size, so --dim must not give it")
            model.completed({**dims, largest: 1})
            sizer = Sizer(
                lambda size: Fitter(model.build({**request.dims, largest: size}), target),
                request.options,
                lambda size, trial: _note_trial(f"{largest}={size:,}", trial),
            )
            size, plan = sizer.find()
            dims = {**dims, largest: size}
        remedies, spreads = list[ts.Plan](), dict[str, ts.Plan]()
        if not plan.profile.fits:
            if largest is not None:
                fitter = Fitter(model.build(dims), target)
            remedies, spreads = ways_out(fitter, request.options)
        elif target.chips > 1 and largest is None:
            fewest = fitter.on_fewest_chips(request.options)
            if fewest is not None and fewest.target.chips < target.chips:
                remedies = [fewest]
            if fewest is None or fewest.target.chips > 1:
                spreads = best_spreads(fitter, request.options, [plan, *remedies])
    results = [_result(request, model.completed(dims), each) for each in (plan, *remedies)]
    if as_json:
        best = {key: _result(request, model.completed(dims), x) for key, x in spreads.items()}
        results += [{**result, "best_for": key.lower()} for key, result in best.items()]
        terminal.write(baseline_text(results, results=results))
    elif plan.profile.fits:
        show_standings(results)
        if largest is not None:
            terminal.say(f"The largest {largest} found to fit is {dims[largest]:,}.")
        for fewest in remedies:
            terminal.say(f"The fewest that hold it: {counted(fewest.target.chips, 'chip')}.")
        for line in spread_lines(spreads, request.options):
            terminal.say(line)
        shared = plan.options.tensor_parallel
        terminal.say(
            f"To use {'the first' if remedies else 'this'} plan, add --strategy {plan.strategy}"
            f" --memory-proportion {plan.options.memory_proportion:g}"
            + (f" --tensor-parallel {shared}" if shared != request.options.tensor_parallel else "")
        )
    if not plan.profile.fits:
        (terminal.note if as_json else terminal.say)(
            verdict(plan, remedies, spreads, request.options)
        )
        return Status.NOT_MET
    if save is not None:
        plan.save(save)
        terminal.note(f"Wrote {save}")
    return Status.FINE


def _note_trial(what: str, trial: Trial) -> None:
    outcome = "fits" if trial.fits else "does not fit"
    terminal.note(f"{what} {outcome}: {trial.share:.0%} of a tile")


def _result(request: Request, dims: dict[str, int], plan: ts.Plan) -> Result:
    found = replace(request, strategy=plan.strategy, options=plan.options, chips=plan.target.chips)
    return found.case(dims).result(figures(plan))
