"""The commands and their options. Each imports its work late, so that `--help` starts at once."""

from pathlib import Path
from typing import Annotated

import typer

from tilesim.base import catalog
from tilesim.cli import options, terminal
from tilesim.cli.flags import Flags, combinations, with_flags
from tilesim.hardware.target import BUILT_IN
from tilesim.lab import DEFAULT_TOLERANCE

app = typer.Typer(
    help="Simulate tensor layouts, tile memory and cycles on a Graphcore-style IPU.",
    epilog="Exit status: 0 fine; 1 a drift, or a plan that does not fit; 2 bad input or a failure.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMPARED = ("linear", "direct", "unwind", "search")
MODEL_HELP = "A built-in workload, file.py:function, a .onnx file, hf:NAME or hf:FOLDER."
TARGET_HELP = f"{', '.join(BUILT_IN)} or a TOML file."
STRATEGY_HELP = f"{', '.join(catalog.STRATEGIES)}, choices.json or file.py:name."

Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
Target = Annotated[str, typer.Option(metavar="NAME", help=TARGET_HELP)]
Tiles = Annotated[int | None, typer.Option(metavar="N", help="Replaces the target's tile count.")]
Chips = Annotated[int | None, typer.Option(metavar="N", help="Spread over this many linked chips.")]
Strategy = Annotated[str, typer.Option(metavar="NAME", help=STRATEGY_HELP)]
Dims = Annotated[
    list[str] | None, typer.Option(metavar="NAME=SIZE", help="One of the model's sizes. Repeat it.")
]
Fixed = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Makes an input a constant: a value or a .npy file."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Replaces any key of the target. Repeat it."),
]
Csv = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row per case.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write an offline report.")]
Jobs = Annotated[int, typer.Option(metavar="N", min=1, help="Plan on this many local processes.")]
Texts = list[str] | None


def _show_version(asked: bool) -> None:
    if asked:
        import importlib.metadata

        terminal.say(f"tilesim {importlib.metadata.version('tilesim')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command()
@with_flags()
def run(
    model: Model,
    flags: Flags,
    inputs: Annotated[
        Texts,
        typer.Option(
            "--input",
            metavar="NAME=FILE",
            help="A .npy, a .npz or a picture; repeat pictures to make a batch."
            " A bare FILE.npz gives several inputs by name.",
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="OUT.npz", help="Save the outputs by name.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="For inputs not given.")] = 0,
    allow_overflow: Annotated[
        bool, typer.Option("--allow-overflow", help="Let tiles grow to what the plan needs.")
    ] = False,
    target: Target = "mk2",
    tiles: Tiles = None,
    chips: Chips = None,
    settings: Settings = None,
    strategy: Strategy = "unwind",
    dim: Dims = None,
    fix: Fixed = None,
) -> None:
    """Run a model on the simulated tiles."""
    from tilesim.cli import one_plan, run_command

    request = one_plan.Request.of(
        model, strategy, flags, (target, tiles, chips, settings), dim, fix
    )
    raise typer.Exit(run_command.run(request, inputs or [], output, seed, allow_overflow))


@app.command()
@with_flags()
def profile(
    model: Model,
    flags: Flags,
    as_json: Json = False,
    html: Html = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a Chrome trace, for Perfetto.")
    ] = None,
    target: Target = "mk2",
    tiles: Tiles = None,
    chips: Chips = None,
    settings: Settings = None,
    strategy: Strategy = "unwind",
    dim: Dims = None,
    fix: Fixed = None,
) -> None:
    """Show where a plan's cycles and memory go. It needs no data."""
    from tilesim.cli import one_plan, profile_command

    request = one_plan.Request.of(
        model, strategy, flags, (target, tiles, chips, settings), dim, fix
    )
    raise typer.Exit(profile_command.profile(request, as_json, html, trace))


@app.command()
@with_flags(lists=True)
def compare(
    models: Annotated[list[str], typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    flags: Flags,
    as_json: Json = False,
    csv: Csv = None,
    html: Html = None,
    jobs: Jobs = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Plan on this Dask cluster.")
    ] = None,
    target: Annotated[
        Texts, typer.Option(metavar="NAME,...", help=TARGET_HELP, show_default="mk2")
    ] = None,
    tiles: Annotated[
        Texts, typer.Option(metavar="N,...", help="Replace the targets' tile counts.")
    ] = None,
    chips: Annotated[
        Texts, typer.Option(metavar="N,...", help="Spread over so many linked chips.")
    ] = None,
    settings: Annotated[
        Texts, typer.Option("--set", metavar="KEY=VALUE,...", help="Any key of the targets.")
    ] = None,
    strategy: Annotated[
        Texts,
        typer.Option(metavar="NAME,...", help=STRATEGY_HELP, show_default=", ".join(COMPARED)),
    ] = None,
    dim: Annotated[
        Texts, typer.Option(metavar="NAME=SIZE,...", help="Sizes, for the models with this dim.")
    ] = None,
    fix: Annotated[
        Texts, typer.Option(metavar="NAME=VALUE,...", help="Values that make an input a constant.")
    ] = None,
) -> None:
    """Compare strategies, over every combination of models, dims, targets, chips and options."""
    from tilesim.cli import compare_command, fixed_values

    keys = options.setting_lists(settings)
    grid = compare_command.Grid(
        models,
        options.dim_lists(dim),
        options.comma_list(target, "--target") or ["mk2"],
        options.count_of("tiles", options.number_list(tiles, "--tiles"), keys.pop("tiles", None)),
        options.comma_list(strategy, "--strategy") or COMPARED,
        combinations(flags),
        options.count_of("chips", options.number_list(chips, "--chips"), keys.pop("chips", None)),
        keys,
        fixed_values.fixed_lists(fix),
    )
    raise typer.Exit(compare_command.compare(grid, jobs, scheduler, as_json, csv, html))


@app.command()
@with_flags()
def bottleneck(
    model: Model,
    flags: Flags,
    as_json: Json = False,
    csv: Csv = None,
    jobs: Jobs = 1,
    target: Target = "mk2",
    tiles: Tiles = None,
    chips: Chips = None,
    settings: Settings = None,
    strategy: Strategy = "unwind",
    dim: Dims = None,
    fix: Fixed = None,
) -> None:
    """Plan again with each resource of the target doubled, and rank what they are worth."""
    from tilesim.cli import bottleneck_command, one_plan

    request = one_plan.Request.of(
        model, strategy, flags, (target, tiles, chips, settings), dim, fix
    )
    raise typer.Exit(bottleneck_command.bottleneck(request, jobs, as_json, csv))


@app.command()
@with_flags()
def fit(
    model: Model,
    flags: Flags,
    largest: Annotated[
        str | None, typer.Option(metavar="DIM", help="Find the largest size of this dim that fits.")
    ] = None,
    as_json: Json = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Save the plan's choices.")
    ] = None,
    target: Target = "mk2",
    tiles: Tiles = None,
    chips: Chips = None,
    settings: Settings = None,
    dim: Dims = None,
    fix: Fixed = None,
) -> None:
    """Find the fastest plan that fits, or say what would make one."""
    from tilesim.cli import fit_command, one_plan

    request = one_plan.Request.of(
        model, "search", flags, (target, tiles, chips, settings), dim, fix
    )
    raise typer.Exit(fit_command.fit(request, largest, as_json, save))


@app.command()
@with_flags()
def explain(
    model: Model,
    flags: Flags,
    tensor: Annotated[
        str | None,
        typer.Argument(metavar="TENSOR", help="A tensor or an output; else every free tensor."),
    ] = None,
    target: Target = "mk2",
    tiles: Tiles = None,
    chips: Chips = None,
    settings: Settings = None,
    strategy: Strategy = "unwind",
    dim: Dims = None,
    fix: Fixed = None,
) -> None:
    """Say who chose a tensor's layout, why, and which copies it causes."""
    from tilesim.cli import one_plan

    request = one_plan.Request.of(
        model, strategy, flags, (target, tiles, chips, settings), dim, fix
    )
    one_plan.explain(request, tensor)


@app.command()
@with_flags()
def generate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="llama, hf:NAME or hf:FOLDER.")],
    flags: Flags,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Without it, only the figures are given.")
    ] = None,
    tokens: Annotated[int, typer.Option(metavar="N", min=1, help="The most to generate.")] = 20,
    as_json: Json = False,
    target: Target = "mk2",
    tiles: Tiles = None,
    chips: Chips = None,
    settings: Settings = None,
    strategy: Strategy = "unwind",
    dim: Dims = None,
) -> None:
    """Generate text on the tiles, and give the time to the first token and tokens a second."""
    from tilesim.cli import generate_command, one_plan

    request = one_plan.Request.of(model, strategy, flags, (target, tiles, chips, settings), dim)
    raise typer.Exit(generate_command.generate(request, prompt, tokens, as_json))


@app.command()
def check(
    baseline: Annotated[
        Path, typer.Argument(metavar="BASELINE.json", help="What compare --json printed.")
    ],
    update: Annotated[bool, typer.Option("--update", help="Accept the new figures.")] = False,
    tolerance: Annotated[
        float, typer.Option(metavar="PERCENT", help="The drift allowed, either way.")
    ] = DEFAULT_TOLERANCE,
    jobs: Jobs = 1,
) -> None:
    """Plan a baseline's cases again, and fail if their figures have drifted."""
    from tilesim.cli import check_command

    raise typer.Exit(check_command.check(baseline, update, tolerance, jobs))


@app.command("list")
def list_names() -> None:
    """List the built-in workloads, strategies and targets."""
    from tilesim.cli import list_command

    list_command.show_all()
