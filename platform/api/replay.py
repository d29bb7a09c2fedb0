"""`shiftlab.replay`: a recording played through the stream, with and without learning."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from shiftlab.api.opening import add_domain, choose_model, open_run, warn_of_kinds
from shiftlab.api.predict import load
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.files import write
from shiftlab.core.logging import log
from shiftlab.core.tables import Data, as_tables
from shiftlab.envs.tracks.playback import at_own_samples, split_recordings
from shiftlab.storage.added import AddedDomain, adaptation_fingerprints, latest_adapted
from shiftlab.storage.outputs import check_output
from shiftlab.storage.replays import RECORDINGS, SEEN, TARGET, store_replay
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits
from shiftlab.uncertainty.coverage import COVERAGE, check_coverage

if TYPE_CHECKING:
    from shiftlab.analysis.replays import Curves
    from shiftlab.forecasting.replay import Replay

type Watcher = Callable[[], AbstractContextManager[Callable[[Curves, float], None]]]
"""Opens a function that is given the curves so far, and the share of the file that is played."""
REFRESH_SECONDS = 0.5


@dataclass(frozen=True)
class ReplayRequest:
    """The arguments of `replay`."""

    data: Data
    read: Mapping[str, Any] | None
    model: str | None
    seed: int | None
    adapted: str | None
    coverage: float
    gif: Path | None
    save: Path | None
    speed: float | None

    def check(self, run: Run) -> None:
        """Raise `ShiftlabError` now for what would otherwise fail after the replay."""
        check_coverage(self.coverage)
        if self.speed is not None and not 0.001 <= self.speed <= math.inf:
            raise ShiftlabError(f"--speed: {self.speed:g} should be at least 0.001. Real time is 1")
        if self.gif and self.gif.suffix.lower() != ".gif":
            raise ShiftlabError(f"--gif: {self.gif} should end in .gif")
        if self.gif and self.save and self.gif.resolve() == self.save.resolve():
            raise ShiftlabError("--gif and --save name the same file")
        files = [each for each in as_tables(self.data) if isinstance(each, str | Path)]
        for option, path in (("--gif", self.gif), ("--save", self.save)):
            if path:
                check_output(path, option, [RunSplits(run).single_run()], files)
                folder = next(each for each in path.absolute().parents if each.exists())
                if not (folder.is_dir() and os.access(folder, os.W_OK)):
                    raise ShiftlabError(f"{option}: {path} cannot be written in {folder}")


def replay(
    data: Data,
    run: str | Path | Run | None = None,
    *,
    model: str | None = None,
    seed: int | None = None,
    adapted: str | None = None,
    coverage: float = COVERAGE,
    gif: str | Path | None = None,
    save: str | Path | None = None,
    read: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Play tracks through a model's stream, with and without learning, and store the curves.

    Args:
        data: A file, a folder, a DataFrame, an array, or a list of them. Each recording or scene
            gets a new stream.
        run: A run's folder or `s3://` URI. By default, the latest run.
        model: By default, the sweep's first.
        seed: The seed that it was trained with. By default, the first.
        adapted: Use the model that `adapt` saved for this domain, from the most scenes.
        coverage: The share of the true positions that the regions should contain.
        gif: A file for an animation of the flows and the forecasts.
        save: A file for the learning stream's last state, which `stream(resume=...)` takes.
        read: How to read `data`, as in `{"rate": 30}`.
        trust_code: Whether to run the code of custom models that came with the run.

    Returns:
        The new rows of `replay.csv`, with those of `alarms.csv` as records in `attrs["alarms"]`.

    Raises:
        ShiftlabError: There is no such model, or an output would replace an input.
        DataError: `data` cannot be read, or has no whole window.
    """
    paths = (Path(each).expanduser() if each else None for each in (gif, save))
    request = ReplayRequest(
        data, read, model, seed, adapted, coverage, next(paths), next(paths), None
    )
    request.check(opened := open_run(run, trust_code))
    found = dict(replay_run(opened, request))
    for curves in found.values():
        log.info(f"{curves.title}: {curves.answer()}")
    table = (splits := RunSplits(opened)).joined({p: each.rows for p, each in found.items()})
    alarms = splits.joined({place: each.alarms for place, each in found.items()})
    table.attrs["alarms"] = alarms.to_dict("records")
    return table


def replay_run(
    run: Run, request: ReplayRequest, watcher: Watcher | None = None
) -> Iterator[tuple[str, Curves]]:
    """Replay a checked request with each split's model, and yield its place and its curves."""
    splits = RunSplits(run)
    for place, split, _ in splits.chosen(only=request.adapted):
        yield place, _replay_split(splits, split, request, watcher or _logged)


def _replay_split(splits: RunSplits, run: Run, request: ReplayRequest, watcher: Watcher) -> Curves:
    stored = choose_model(run, request.model, request.seed, request.adapted)
    known, added = run.added, add_domain(run, request.data, request.read)
    warn_of_kinds(run, stored, [added.dataset.splits.test[added.name].kinds], added=True)
    place, reader = added.dataset.splits.recorded[added.name], run.reader()
    if not reader.units.step:
        log.warning(f"The run's data has no rate, so a step is taken to be {reader.shape.step:g} s")
    cut = (
        at_own_samples(place.spec.windows(each)) for each in split_recordings(place.timelines[0])
    )
    recordings = [windows for windows in cut if len(windows.rows)]
    if len(recordings) > 1:
        log.info(
            f"Each of its {len(recordings):,} recordings or scenes starts a new stream. If files "
            "are parts of one recording, set join=true"
        )
    facts = {
        TARGET: request.coverage,
        RECORDINGS: len(recordings),
        SEEN: _seen(run, added, request),
    }

    from shiftlab.analysis.replays import Curves
    from shiftlab.forecasting.replay import Replay

    predictor = load(run, stored.name, seed=stored.seed, adapted=request.adapted)
    player = Replay(predictor, recordings, request.coverage)

    def curves() -> Curves:
        key = {"model": stored.label, "seed": stored.seed, "domain": added.name}
        first = ({"second": 0, "metric": name, "value": value} for name, value in facts.items())
        rows = run.replay.frame([key | row for row in (*first, *player.curves())])
        alarms = run.alarms.frame([key | row for row in player.alarms])
        return Curves(run, stored.label, stored.seed, added.name, rows, alarms)

    try:
        with watcher() as show:
            for done in _paced(player, request.speed):
                show(curves(), done)
    except KeyboardInterrupt:
        log.warning("Interrupted. Nothing of this replay was stored")
        raise
    if missed := player.counts["missed"]:
        if missed == player.counts["total"]:
            raise ShiftlabError(f"The stream made no forecast for any window of {added.name}")
        log.warning(f"Left out {missed:,} windows for which the stream made no forecast")
    found = curves()
    pictures = _pictures(player, found.unit)
    try:
        with splits.scoring(run):
            if run.added != known:  # another command may have taken the name
                added = AddedDomain.of(run, request.data, request.read)
                found = curves()
            added.record(run)
            store_replay(run, found.rows, found.alarms, pictures)
        log.info(f"Saved replay.csv, alarms.csv and pictures in {run}")
    except (ShiftlabError, OSError) as error:  # the run may be busy or read-only
        log.warning(f"The curves were not stored in the run. {error}")
    _write_outputs(player, request, found.unit)
    return found


def _seen(run: Run, added: AddedDomain, request: ReplayRequest) -> bool:
    """Return whether the model was trained or adapted on the tracks, and warn of the latter."""
    if request.adapted:
        domain = latest_adapted(run, request.adapted)
        timelines = added.dataset.splits.recorded[added.name].timelines
        copies = (each.found_in(timelines) for each in adaptation_fingerprints(run, domain))
        if added.is_same_as(run, domain) or any(copies):
            log.warning("The model was adapted on these tracks, so this is no test")
            return True
    return bool(added.metadata["seen"])


def _paced(player: Replay, speed: float | None) -> Iterator[float]:
    """Play, at most at `speed` times real time. Yield the share that is done now and then."""
    started, shown = time.monotonic(), -math.inf
    for _ in player.play():
        if speed:
            time.sleep(max(0, started + player.seconds / speed - time.monotonic()))
        if time.monotonic() - shown > REFRESH_SECONDS:
            yield player.counts["played"] / player.counts["total"]
            shown = time.monotonic()


@contextmanager
def _logged() -> Iterator[Callable[[Curves, float], None]]:
    """Log a line for each tenth of the file, unless it is played quickly."""
    logged = 0

    def show(curves: Curves, done: float) -> None:
        nonlocal logged
        if int(10 * done) > logged and len(curves.points):
            logged = int(10 * done)
            log.info(f"[{done:4.0%}] {curves.status()}")

    yield show


def _pictures(player: Replay, unit: str) -> dict[str, bytes]:
    from shiftlab.forecasting.snapshots import Flows
    from shiftlab.rendering.figures.canvas import to_bytes
    from shiftlab.rendering.figures.replay import flows_figure, regions_figure

    figures = {"regions": regions_figure(player.snapshots, unit, player.coverage)}
    if flows := Flows.of(player.stream):
        figures["flows"] = flows_figure(flows, player.snapshots.bounds, unit)
    return {name: to_bytes(figure, "png") for name, figure in figures.items()}


def _write_outputs(player: Replay, request: ReplayRequest, unit: str) -> None:
    from shiftlab.rendering.figures.replay import animation

    if request.save:
        player.stream.save(request.save)
        log.info(f"Wrote the stream's state to {request.save}")
    if request.gif:
        write(request.gif, animation(player.snapshots, unit, player.coverage))
        log.info(f"Wrote {request.gif}")
