"""Tables of the replay protocol: a sweep's scores, one replay's, and its alarms."""

from collections.abc import Sequence

from shiftlab.analysis.estimates import Estimate, describe_seeds
from shiftlab.analysis.replays import ERROR, Curves, minutes
from shiftlab.analysis.results import Results
from shiftlab.analysis.site_tracks import change, paired, replayed_domains
from shiftlab.analysis.slices import Slice, by_place
from shiftlab.envs.domain import MEAN
from shiftlab.execution.progress import clock
from shiftlab.metrics.groups import REPLAY
from shiftlab.metrics.regions import AREA, COVERED, END_NLL
from shiftlab.rendering.table import Cell, Table
from shiftlab.storage.replays import WINDOWS
from shiftlab.storage.splits import is_mean

PROTOCOL = (
    "Replay protocol: a recording is played in time order, and a forecast may use every earlier "
    "track of the site. That is more than the usual protocol allows, so it is never ranked with it."
)
MAX_ALARMS = 20


def sweep_tables(results: Results, domains: Sequence[str]) -> list[Table]:
    """Tabulate each model without and with the site's tracks: first in the mean, then by place."""
    scores = results.scores
    tested = (d for d in domains if not (results.split_places and is_mean(d)))
    if not (replayed := replayed_domains(scores, tested)):
        return []
    places, unit, k = by_place(results, replayed), results.unit, results.best_of
    everywhere = Slice(places[0].label if len(places) == 1 else MEAN, tuple(replayed))
    where = f"the mean of {len(places)} places" if len(places) > 1 else everywhere.label
    note = f"{describe_seeds(scores).capitalize()}. {PROTOCOL}"

    def table(title: str, metrics: Sequence[str], slices: Sequence[Slice] = (everywhere,)) -> Table:
        rows = []
        for each in slices:
            found = [paired(scores, metric, each) for metric in metrics]
            for model in (m for m in results.models if all(m in f for f in found)):
                label = f"{each.label}: " * (len(slices) > 1) + model
                rows.append((label, _cells(metrics, [own[model] for own in found])))
        within = f"in {where}" if len(slices) == 1 else "by place"
        return Table(f"The site's tracks, {within}: {title}", note, _header("model"), rows)

    errors = {
        f"single ADE / FDE in {unit}": ("ade@1", "fde@1"),
        f"best-of-{k} ADE / FDE in {unit}": ("ade", "fde"),
    }
    others = {
        "coverage of the end point": (COVERED,),
        f"area of its region in square {unit}": (AREA,),
        "NLL of the end point": (END_NLL,),
    }
    tables = [table(title, metrics) for title, metrics in (errors | others).items()]
    if len(places) > 1:
        tables += [table(title, metrics, places) for title, metrics in (errors | others).items()]
    return [each for each in tables if each.rows]


def replay_table(curves: Curves) -> Table:
    """Tabulate one replay's means over all its windows."""
    unit, k = curves.unit, curves.run.experiment.source.best_of
    labels = {
        "ade@1": f"single ADE in {unit}",
        ERROR: f"single FDE in {unit}",
        "ade": f"best-of-{k} ADE in {unit}",
        "fde": f"best-of-{k} FDE in {unit}",
        COVERED: f"coverage, for {100 * curves.target:g}%",
        AREA: f"area in square {unit}",
    }
    rows = [
        (
            label,
            _cells(
                [name], [(Estimate(curves.mean(name)), Estimate(curves.mean(REPLAY.name(name))))]
            ),
        )
        for name, label in labels.items()
    ]
    windows, duration = curves.points[WINDOWS].sum(), minutes(curves.points.index[-1])
    title = f"{curves.title}: {windows:,.0f} windows in {duration}"
    note = "Means over all windows, the first ones too. Coverage and area are of the end point."
    return Table(title, note, _header("learning"), rows)


def alarm_lines(curves: Curves) -> list[tuple[str, str]]:
    """Return when each alarm was raised, and its message."""
    return [
        (f"recording {number}, " * (curves.recordings > 1) + clock(time), message)
        for number, time, message in curves.alarms[["recording", "time", "message"]].to_numpy()
    ]


def alarm_points(curves: Curves) -> list[tuple[str, str]]:
    """Return a topic and a text for each of the first alarms, and count the others."""
    points = [(f"Alarm at {when}", message) for when, message in alarm_lines(curves)]
    if (more := len(points) - MAX_ALARMS) > 0:
        return [*points[:MAX_ALARMS], ("More alarms", f"{more:,}, in alarms.csv.")]
    return points or [("Alarms", "None.")]


def _header(corner: str) -> list[str]:
    return [corner, "without", "with", "change"]


def _cells(metrics: Sequence[str], pairs: Sequence[tuple[Estimate, Estimate]]) -> list[Cell]:
    """Return the values without and with learning, and the change. Several are joined by `/`."""
    texts = (_texts(metric, *pair) for metric, pair in zip(metrics, pairs, strict=True))
    return [Cell("/".join(column)) for column in zip(*texts, strict=True)]


def _texts(metric: str, without: Estimate, learned: Estimate) -> tuple[str, str, str]:
    difference = learned.mean - without.mean
    if metric == COVERED:
        return f"{without.mean:.1%}", f"{learned.mean:.1%}", f"{100 * difference:+z.1f} points"
    if metric == END_NLL:
        return str(without), str(learned), f"{difference:+z.2f}"
    return str(without), str(learned), f"{change(without.mean, learned.mean):+z.1%}"
