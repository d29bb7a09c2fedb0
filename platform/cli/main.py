"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc
import io
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from shiftlab.cli.hangup import outlive_terminal
from shiftlab.core.errors import USER_ERRORS

app = typer.Typer(
    help="Find the motion forecaster that survives a domain shift, and repair it with little data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[str, typer.Argument(metavar="FILE", help="A sweep file, or a shipped sweep: ood")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="As in search.trials=4 seeds=1")
]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder or an s3:// URI.  [default: runs/NAME]")
]
Address = Annotated[
    str | None,
    typer.Option(
        metavar="RAY",
        help="A Ray cluster: HOST:PORT, auto or local.  [default: yours on this machine, or local]",
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and the data, and stop.")]
RunFolder = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="A folder or an s3:// URI.  [default: the latest run]"),
]
Models = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only this model. May be repeated.")
]
DataFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of tracks, as a new domain.")
]
Read = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="How to read the table: rate=30 columns.x=east"),
]
Adapted = Annotated[
    str | None, typer.Option(metavar="DOMAIN", help="Use the models that were adapted to this.")
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the code of models that came with the run.")
]


@app.command()
def data(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A table of tracks, a glob, or a sweep file")
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="As in step=0.4 rate=30 columns.x=east"),
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Also save a picture.")] = None,
) -> None:
    """Show what is read from a file of tracks, and what is left out."""
    from shiftlab.api.data import data

    data(file, *settings or (), plot=plot)


@app.command()
def sweep(
    file: File,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    dry_run: DryRun = False,
) -> None:
    """Search settings, retrain over seeds, and test in every domain."""
    _experiment(file, overrides, out, address, dry_run, search=True)


@app.command()
def train(
    file: File,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    dry_run: DryRun = False,
) -> None:
    """Train over seeds and test in every domain, without a search."""
    _experiment(file, overrides, out, address, dry_run, search=False)


@app.command()
def adapt(
    read: Read = None,
    domain: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The new domain, as in alpha=64, radius=0.6,noise=0.01 or hotel."
        ),
    ] = None,
    data: DataFile = None,
    run: RunFolder = None,
    shots: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", help="Scenes to adapt on. May be repeated.  [default: 16, 64 and 256]"
        ),
    ] = None,
    model: Models = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="default, mixture, weights+s, all, full or scratch. May be repeated.",
        ),
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Try every method.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Adapt trained models to a new domain on a few of its scenes."""
    from shiftlab.api.adapt import adapt

    adapt(
        domain,
        run,
        shots=shots or (),
        model=model or (),
        method=method or (),
        compare=compare,
        data=data,
        read=_values(read),
        trust_code=trust_code,
    )


@app.command()
def evaluate(
    read: Read = None,
    run: RunFolder = None,
    domain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="As in alpha=100. May be repeated.  [default: the run's test domains]",
        ),
    ] = None,
    model: Models = None,
    data: DataFile = None,
    adapted: Adapted = None,
    trust_code: TrustCode = False,
) -> None:
    """Score trained models, also in new domains."""
    from shiftlab.api.evaluate import evaluate

    evaluate(
        run,
        domain=domain or (),
        model=model or (),
        adapted=adapted,
        data=data,
        read=_values(read),
        trust_code=trust_code,
    )


@app.command()
def predict(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table of tracks, or a folder")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .csv, a .parquet, or for TrajNet++ an .ndjson.")
    ],
    read: Read = None,
    run: RunFolder = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: the sweep's first]")
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(metavar="K", help="Futures for each agent.  [default: the run's K]"),
    ] = None,
    independent: Annotated[
        bool, typer.Option("--independent", help="Draw them at random, not as a diverse set.")
    ] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The model of this seed.")] = None,
    adapted: Adapted = None,
    trust_code: TrustCode = False,
) -> None:
    """Forecast where the agents of a file go next."""
    gc.disable()  # the command is short, and collecting would add a fifth to its imports
    atexit.register(gc.freeze)
    from shiftlab.api.load import predictor_of
    from shiftlab.api.opening import open_run
    from shiftlab.cli.predict import check_out, predict_file

    more = [text for text in read or () if Path(text).is_file()]  # as when a shell expands a glob
    files, keys = [file, *map(Path, more)], [text for text in read or () if text not in more]
    check_out(files, out, folder := open_run(run, trust_code))
    predictor = predictor_of(folder, model, seed, adapted)
    predict_file(predictor, files, out, samples, independent, _values(keys))


@app.command()
def report(
    run: Annotated[
        list[str] | None,
        typer.Option(metavar="DIR", help="May be repeated, to compare.  [default: the latest run]"),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="[default: report/ in the run folder]")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Show how a run stands, and write its page and tables."""
    from shiftlab.api.report import report

    report(*run or (), out=out, trust_code=trust_code)


@app.command()
def draw(
    run: RunFolder = None,
    domain: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: the run's first test domain]")
    ] = None,
    model: Models = None,
    scene: Annotated[int, typer.Option(metavar="N", help="The test scene to show.")] = 0,
    trust_code: TrustCode = False,
) -> None:
    """Draw forecasts against the truth, and GRIN's relations and latents."""
    from shiftlab.api.draw import draw

    draw(run, domain=domain, model=model or (), scene=scene, trust_code=trust_code)


@app.command()
def identify(run: RunFolder = None, model: Models = None, trust_code: TrustCode = False) -> None:
    """Measure whether seeds find the same latents, and what each latent holds."""
    from shiftlab.api.identify import identify

    identify(run, model=model or (), trust_code=trust_code)


@app.command()
def bench(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PART]...",
            help="simulate, read, train, sample, metrics, adapt or trials.  [default: all]",
        ),
    ] = None,
    model: Models = None,
    agents: Annotated[int, typer.Option(metavar="N", help="Agents in a scene.")] = 5,
    observe: Annotated[int, typer.Option(metavar="N", help="Steps that are seen.")] = 8,
    predict: Annotated[int, typer.Option(metavar="N", help="Steps that are forecast.")] = 12,
    json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also save the JSON.")] = None,
) -> None:
    """Time each part of Shiftlab on this machine, at two sizes."""
    from shiftlab.benchmark.run import bench

    sizes = {"agents": agents, "observe": observe, "predict": predict}
    bench(*parts or (), model=model or (), as_json=json, out=out, **sizes)


@app.command()
def cluster(file: Annotated[Path, typer.Argument(metavar="FILE", help="As cluster.yaml")]) -> None:
    """Check a cluster file before `ray up`. No machine is contacted."""
    from shiftlab.execution.cluster.launch import check_cluster_file

    check_cluster_file(file)
    print("The file is ready for `ray up`.")


def _values(settings: list[str] | None) -> dict[str, Any]:
    from shiftlab.config.reading import override

    return override({}, settings or ())


def _experiment(
    file: str,
    overrides: list[str] | None,
    out: str | None,
    address: str | None,
    dry_run: bool,
    search: bool,
) -> None:
    from shiftlab.config.experiment import Experiment

    experiment = Experiment.load(file, overrides or (), search)

    from shiftlab.api.experiment import conduct, preview

    if dry_run:
        preview(experiment, out)
        return
    outlive_terminal()
    try:
        conduct(experiment, out, address)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        raise


def main(*command: str) -> None:
    """Run the command line, with `command` put before its arguments."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app([*command, *sys.argv[1:]], prog_name="shiftlab")
    except (*USER_ERRORS, OSError) as error:
        from shiftlab.rendering.terminal.console import printable

        sys.exit("Error: " + "\n".join(map(printable, str(error).split("\n"))))
