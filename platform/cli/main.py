"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

from __future__ import annotations

import atexit
import gc
import io
import signal
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shiftlab.cli.hangup import outlive_terminal
from shiftlab.core.errors import USER_ERRORS
from shiftlab.core.logging import log
from shiftlab.core.text import as_list, printable

if TYPE_CHECKING:
    from rich.console import Console

    from shiftlab.config.experiment import Experiment
    from shiftlab.storage.run import Run

app = typer.Typer(
    help="Find the motion forecaster that survives a domain shift, and repair it with little data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


Words = list[str] | None
File = Annotated[str, _argument("FILE", "A sweep file, or a shipped sweep: ood")]
Overrides = Annotated[Words, _argument("[KEY=VALUE]...", "As in search.trials=4 seeds=1")]
Out = Annotated[str | None, _option("DIR", "A folder or an s3:// URI.  [default: runs/NAME]")]
Address = Annotated[
    str | None,
    _option(
        "RAY",
        "A Ray cluster: HOST:PORT, auto or local.  [default: yours on this machine, or local]",
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and the data, and stop.")]
RunFolder = Annotated[
    str | None, _option("DIR", "A folder or an s3:// URI.  [default: the latest run]")
]
Models = Annotated[Words, _option("NAME", "Only this model. May be repeated.")]
Model = Annotated[str | None, _option("NAME", "[default: the sweep's first]")]
Seed = Annotated[int | None, _option("N", "The model of this seed.")]
Tracks = Annotated[Path, _argument("FILE", "A table of tracks, or a folder")]
DataFile = Annotated[Path | None, _option("FILE", "A table of tracks, as a new domain.")]
Read = Annotated[
    Words, _argument("[KEY=VALUE]...", "How to read the table: rate=30 columns.x=east")
]
Adapted = Annotated[str | None, _option("DOMAIN", "Use the models that were adapted to this.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the code of models that came with the run.")
]


@app.command()
def data(
    file: Annotated[str, _argument("FILE", "A table of tracks, a glob, or a sweep file")],
    settings: Annotated[
        Words, _argument("[KEY=VALUE]...", "As in step=0.4 rate=30 columns.x=east")
    ] = None,
    plot: Annotated[Path | None, _option("PNG", "Also save a picture.")] = None,
) -> None:
    """Show what is read from a file of tracks, and what is left out."""
    from shiftlab.api.data import describe_data
    from shiftlab.rendering.terminal.tracks import show_tracks

    with _terminal() as console:
        for summary in describe_data(file, settings or (), plot):
            show_tracks(console, summary)
        if plot:
            log.info(f"Saved {plot}")


@app.command("train", help="Train over seeds and test in every domain, without a search.")
@app.command("sweep", help="Search settings, retrain over seeds, and test in every domain.")
def sweep_or_train(
    context: typer.Context,
    file: File,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    dry_run: DryRun = False,
) -> None:
    from shiftlab.config.experiment import Experiment

    experiment = Experiment.load(file, overrides or (), search=context.command.name == "sweep")
    if dry_run:
        from shiftlab.api.experiment import plan_experiment
        from shiftlab.rendering.terminal.plan import show_plan

        with _terminal() as console:
            show_plan(console, experiment, *plan_experiment(experiment, out))
        return
    outlive_terminal()
    words = [str(context.command.name), file, *(overrides or ())]
    words += ["--address", address] if address else []
    try:
        with _terminal() as console:
            _run_and_show(console, experiment, out, address, words)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        raise


@app.command()
def adapt(
    read: Read = None,
    domain: Annotated[
        str | None,
        _option("NAME", "The new domain, as in alpha=64, radius=0.6,noise=0.01 or hotel."),
    ] = None,
    data: DataFile = None,
    run: RunFolder = None,
    shots: Annotated[
        list[int] | None,
        _option("N", "Scenes to adapt on. May be repeated.  [default: 16, 64, 256, all of a site]"),
    ] = None,
    model: Models = None,
    method: Annotated[
        Words,
        _option(
            "NAME", "default, memory, mixture, weights+s, all, full or scratch. May be repeated."
        ),
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Try every method.")] = False,
    adapted: Annotated[
        str | None, _option("DOMAIN", "Go on from the models that were adapted to this.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Adapt trained models to a new domain on a few of its scenes."""
    from shiftlab.adaptation.records import AdaptationRequest
    from shiftlab.api.adapt import adapt_run, default_experiment
    from shiftlab.api.opening import open_run

    keys, methods = _parse_keys(read), as_list(method or ())
    request = AdaptationRequest(
        domain, data, keys, model or (), shots or (), methods, compare, adapted
    )
    with _terminal() as console:
        if experiment := default_experiment(run, request):
            run = _run_and_show(console, experiment).location
        results = adapt_run(open_run(run, trust_code), request)
    from shiftlab.rendering.terminal.summary import show_adaptation

    for result in results.values():
        show_adaptation(console, result)


@app.command()
def evaluate(
    read: Read = None,
    run: RunFolder = None,
    domain: Annotated[
        Words,
        _option("NAME", "As in alpha=100. May be repeated.  [default: the run's test domains]"),
    ] = None,
    model: Models = None,
    data: DataFile = None,
    adapted: Adapted = None,
    trust_code: TrustCode = False,
) -> None:
    """Score trained models, also in new domains."""
    from shiftlab.api.evaluate import evaluate
    from shiftlab.api.opening import open_run

    with _terminal() as console:
        opened, keys = open_run(run, trust_code), _parse_keys(read)
        domain, model = domain or [], model or []
        table = evaluate(opened, domain=domain, model=model, adapted=adapted, data=data, read=keys)
    from shiftlab.analysis.results import Results
    from shiftlab.rendering.terminal.summary import show_scores

    show_scores(console, Results.of(opened), table)


@app.command()
def predict(
    file: Tracks,
    read: Read = None,
    out: Annotated[
        Path | None, _option("FILE", "A .csv, a .parquet, or for TrajNet++ an .ndjson.")
    ] = None,
    regions: Annotated[
        Path | None, _option("FILE", "A .geojson with each agent's region at each step.")
    ] = None,
    coverage: Annotated[
        float | None, _option("SHARE", "How often a region holds the truth.  [default: 0.9]")
    ] = None,
    run: RunFolder = None,
    model: Model = None,
    samples: Annotated[
        int | None, _option("K", "Futures for each agent.  [default: the run's K]")
    ] = None,
    independent: Annotated[
        bool, typer.Option("--independent", help="Draw them at random, not as a diverse set.")
    ] = False,
    by_agent: Annotated[
        bool | None,
        typer.Option(
            "--by-agent/--by-scene",
            help="The set that is best for each agent alone, or for whole scenes.  "
            "[default: as search.metric]",
            show_default=False,
        ),
    ] = None,
    seed: Seed = None,
    adapted: Adapted = None,
    trust_code: TrustCode = False,
) -> None:
    """Forecast where the agents of a file go next."""
    gc.disable()  # the command is short, and collecting would add a fifth to its imports
    from shiftlab.api.opening import open_run
    from shiftlab.api.predict import check_request, load, predict_file
    from shiftlab.uncertainty.coverage import COVERAGE

    files, keys = _files_and_keys(file, read)
    check_request(files, out, regions, coverage, opened := open_run(run, trust_code))
    with _terminal():
        predictor = load(opened, model, seed=seed, adapted=adapted)
        options = samples, independent, _parse_keys(keys), by_agent
        predict_file(predictor, files, out, *options, regions, coverage or COVERAGE)


@app.command()
def replay(
    file: Tracks,
    read: Read = None,
    run: RunFolder = None,
    model: Model = None,
    seed: Seed = None,
    adapted: Adapted = None,
    coverage: Annotated[float, _option("SHARE", "What the regions should contain.")] = 0.9,
    gif: Annotated[Path | None, _option("FILE", "Animate the flows and the forecasts.")] = None,
    save: Annotated[Path | None, _option("FILE", "Save the stream's state, to go on from.")] = None,
    speed: Annotated[
        float | None, _option("X", "Play at X times real time.  [default: as fast as possible]")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Play a recording through a model's stream, and show what it learns of the site."""
    from shiftlab.api.opening import open_run
    from shiftlab.api.replay import ReplayRequest, replay_run

    files, keys = _files_and_keys(file, read)
    request = ReplayRequest(
        files, _parse_keys(keys), model, seed, adapted, coverage, gif, save, speed
    )
    request.check(opened := open_run(run, trust_code))
    from shiftlab.rendering.terminal.replay import dashboard, show_replay

    with _terminal() as console:
        watcher = partial(dashboard, console) if console.is_interactive else None
        for _, curves in replay_run(opened, request, watcher):
            show_replay(console, curves)


@app.command()
def report(
    run: Annotated[
        Words, _option("DIR", "May be repeated, to compare.  [default: the latest run]")
    ] = None,
    out: Annotated[Path | None, _option("DIR", "[default: report/ in the run folder]")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Show how far a run is, and write its page and tables."""
    from shiftlab.api.report import make_reports, open_runs, save_reports
    from shiftlab.storage.splits import RunSplits

    runs = open_runs(run or [None], out, trust_code)
    from shiftlab.rendering.terminal.live import show_status
    from shiftlab.rendering.terminal.summary import show_results, show_verdict

    with _terminal() as console:
        for each in runs:
            for split in RunSplits(each).runs.values():
                show_status(console, split)
            show_results(console, each)
        for found in (reports := make_reports(runs, out)):
            show_verdict(console, found.verdict, found.results.title * (len(reports) > 1))
        save_reports(runs, out, reports)


@app.command()
def draw(
    run: RunFolder = None,
    domain: Annotated[str | None, _option("NAME", "[default: the run's first test domain]")] = None,
    model: Models = None,
    scene: Annotated[int, _option("N", "The test scene to show.")] = 0,
    trust_code: TrustCode = False,
) -> None:
    """Draw forecasts against the truth, and GRIN's relations and latents."""
    from shiftlab.api.draw import draw

    with _terminal():
        draw(run, domain=domain, model=model or (), scene=scene, trust_code=trust_code)


@app.command()
def identify(run: RunFolder = None, model: Models = None, trust_code: TrustCode = False) -> None:
    """Measure whether seeds find the same latents, and what each latent holds."""
    from shiftlab.analysis.results import Results
    from shiftlab.api.identify import identify
    from shiftlab.api.opening import open_run
    from shiftlab.rendering.terminal.summary import show_identifiability

    with _terminal() as console:
        table = identify(opened := open_run(run, trust_code), model=model or ())
    show_identifiability(console, Results.of(opened), table)


@app.command()
def bench(
    parts: Annotated[
        Words,
        _argument(
            "[PART]...", "simulate, read, train, sample, metrics, adapt or trials.  [default: all]"
        ),
    ] = None,
    model: Models = None,
    agents: Annotated[int, _option("N", "Agents in a scene.")] = 5,
    observe: Annotated[int, _option("N", "Steps that are seen.")] = 8,
    predict: Annotated[int, _option("N", "Steps that are forecast.")] = 12,
    json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    out: Annotated[Path | None, _option("FILE", "Also save the JSON.")] = None,
) -> None:
    """Time each part of Shiftlab on this machine, at two sizes."""
    from shiftlab.benchmark.run import run_benchmark
    from shiftlab.rendering.terminal.bench import case_line, heading

    sizes = {"agents": agents, "observe": observe, "predict": predict}
    with _terminal() as console:
        console.quiet, headings = json, [heading()]

        def show(small: dict[str, Any], large: dict[str, Any]) -> None:
            console.print(*headings, case_line(small, large), sep="\n", soft_wrap=True)
            headings.clear()

        _, text = run_benchmark(parts or (), as_list(model or ()), sizes, out, show)
    if json:
        print(text)


@app.command()
def cluster(file: Annotated[Path, _argument("FILE", "As cluster.yaml")]) -> None:
    """Check a cluster file before `ray up`. No machine is contacted."""
    from shiftlab.execution.cluster.launch import check_cluster_file

    check_cluster_file(file)
    print("The file is ready for `ray up`.")


def _terminal() -> AbstractContextManager[Console]:
    from shiftlab.rendering.terminal.console import terminal

    return terminal()


def _files_and_keys(file: Path, words: list[str] | None) -> tuple[list[Path], list[str]]:
    more = [text for text in words or () if Path(text).is_file()]  # as when a shell expands a glob
    return [file, *map(Path, more)], [text for text in words or () if text not in more]


def _parse_keys(settings: list[str] | None) -> dict[str, Any]:
    from shiftlab.config.reading import override

    return override({}, settings or ())


def _run_and_show(
    console: Console,
    experiment: Experiment,
    out: str | None = None,
    address: str | None = None,
    words: Sequence[str] = (),
) -> Run:
    """Run an experiment. Given the `words` of its command, also suggest the next one."""
    from shiftlab.api.experiment import run_experiment
    from shiftlab.execution.progress import ProgressLog
    from shiftlab.rendering.terminal.live import Dashboard

    progress = partial(Dashboard, console) if console.is_interactive else ProgressLog
    result = run_experiment(experiment, out, address, progress)
    from shiftlab.cli.next_step import next_step
    from shiftlab.rendering.terminal.summary import show_summary

    step = next_step(result.run, words) if words and not result.problems else None
    show_summary(console, result.run, step)
    return result.checked()


def main(*command: str) -> None:
    """Run the command line, with `command` put before its arguments."""
    gc.set_threshold(100_000)  # imports make many objects, and little garbage
    atexit.register(gc.freeze)  # spares the exit a last collection
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app([*command, *sys.argv[1:]], prog_name="shiftlab")
    except (*USER_ERRORS, OSError) as error:
        sys.exit("Error: " + "\n".join(map(printable, str(error).split("\n"))))
