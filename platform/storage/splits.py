"""A run as a set of splits, so that other modules treat one split and several alike."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from operator import attrgetter

import pandas as pd

from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.core.files import file_name
from shiftlab.core.logging import log
from shiftlab.envs.domain import LATE, MEAN, Domain, place_of, quoted
from shiftlab.metrics.groups import AGENTS
from shiftlab.storage import migrations
from shiftlab.storage.run import Run

MAX_FOLDER_NAME = 200
"""In bytes. File systems allow 255."""


class RunSplits:
    """The splits of a run, by the place that each holds out, or for pairs trains on.

    With several, each is a run under `splits/`, and the parent run holds their joined tables.
    Otherwise the parent is the only split, and its place is "".
    """

    def __init__(self, parent: Run, experiment: Experiment | None = None) -> None:
        """`experiment` is needed if the run does not exist yet."""
        self.parent, self._experiment = parent, experiment or parent.experiment
        self.places = list(self._experiment.source.split_settings())
        """Empty if the parent is the only split."""
        self.pairs = self._experiment.source.pairings()

    @cached_property
    def runs(self) -> dict[str, Run]:
        folder, trusted = f"{self.parent.location}/splits", self.parent.trust_code
        names = _folder_names(self.places).items()
        return {p: Run(f"{folder}/{name}", trusted) for p, name in names} or {"": self.parent}

    def started(self) -> dict[str, Run]:
        return {place: run for place, run in self.runs.items() if run.exists()}

    def single_run(self) -> Run:
        """Return the only split. Raises `ShiftlabError` if there are several."""
        if self.places:
            models = "trained on each place" if self.pairs else "for each held-out place"
            raise ShiftlabError(
                f"{self.parent} has models {models}. Give one split, as in "
                f"--run {self.runs[self.places[0]]}"
            )
        return self.parent

    def most_trained(self) -> Run:
        """Return the only split, or else warn and return the one with the most training windows."""
        trained = [run for run in self.runs.values() if run.exists() and run.trained()]
        if not (self.places and trained):
            return self.single_run()
        parts = (run.manifest.get("sizes", {}).get("train", {}) for run in trained)
        sizes = [sum(agents for _, agents in part.values()) for part in parts]
        chosen = trained[sizes.index(max(sizes))]
        log.warning(f"{self.parent} has several splits. Using {chosen}, which trained on the most")
        return chosen

    @contextmanager
    def training(self) -> Iterator[None]:
        """Hold the parent's lock. If it has several splits, start or resume it."""
        with self.parent.store.locked():
            if self.places:
                self.parent.begin(self._experiment, None)
            yield

    def map[T](
        self,
        work: Callable[[Run, list[str]], T],
        domains: Sequence[str] = (),
        only: str | None = None,
    ) -> dict[str, T]:
        """Call `work(split, its domains)` on each `chosen` split. Return the results by place."""
        results = {}
        with self._parent_locked():
            for place, run, names in self.chosen(domains, only):
                results[place] = work(run, names)
                self.write_joined_tables()
        return results

    def chosen(
        self, domains: Sequence[str] = (), only: str | None = None
    ) -> Iterator[tuple[str, Run, list[str]]]:
        """Log and yield each trained split, with its place and its domains.

        A domain applies to the split that it names, or to all if it names none. A split is skipped
        if none of the given `domains` applies to it, or if the domain `only` does not.
        """
        if not self.places:
            yield "", self.parent, list(domains)
            return
        found = False
        for place, run in self.runs.items():
            names = [name for name in domains if place in self._named_by(name)]
            wanted = (names or not domains) and (only is None or place in self._named_by(only))
            if wanted and run.exists() and run.trained():
                found, label = True, describe_split(place, bool(self.pairs))
                log.info(label[0].upper() + label[1:])
                yield place, run, names
        if not found:
            raise ShiftlabError(
                f"{self.parent.location} has no trained model there yet. Resume its sweep first"
            )

    @contextmanager
    def scoring(self, split: Run) -> Iterator[None]:
        """Hold the locks for adding scores to one split, and then write the joined tables."""
        with self._parent_locked(), split.scoring():
            yield
            self.write_joined_tables()

    def write_joined_tables(self) -> None:
        """Write the joined tables. The caller holds the parent's lock."""
        if not self.places:
            return
        parent, runs = self.parent, self.runs
        if migrations.is_old(parent) and not all(map(migrations.is_old, self.started().values())):
            migrations.upgrade(parent)  # or the new scores of a split would be read as old
        results = {place: run.results.read() for place, run in runs.items()}
        parent.results.write(pd.concat([self.joined(results), self._means(results)]))
        for table in map(attrgetter, ("adaptation", "replay", "alarms")):
            rows = self.joined({place: table(run).read() for place, run in runs.items()})
            if len(rows) or table(parent).path.exists():
                table(parent).write(rows)
        trials = {
            place: pd.read_csv(path, dtype=str, keep_default_na=False)
            for place, run in runs.items()
            if (path := run.path / "trials.csv").is_file()
        }
        if trials:
            parent.store.write(parent.path / "trials.csv", self.stacked(trials).to_csv(index=False))

    def check_scenes(self) -> None:
        """Find the stored scores whose scenes have changed, in a run of an earlier release."""
        for run in self.started().values():
            migrations.check_scenes(run)
            self.parent.outdated |= run.outdated

    def stacked(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """Stack the splits' tables. If there are several, `holdout` or `trained_on` names them."""
        column = "trained_on" if self.pairs else "holdout"
        parts = (
            each.assign(**{column: place}) if place else each for place, each in tables.items()
        )
        return pd.concat(parts, ignore_index=True)

    def joined(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """Stack the splits' tables, with each domain under its `joined_name`."""
        return _renamed(tables, partial(joined_name, pairs=bool(self.pairs)))

    def mean_name(self, place: str, domain: str) -> str:
        """Return the name of the mean that a domain of a split is part of."""
        tested = place_of(domain, self._tested(place))
        return MEAN + (domain.removeprefix(tested) if tested else f"/{domain}")

    def _means(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """Return the mean of each result that all splits have, or all pairs."""
        rows = _renamed(tables, self.mean_name)
        rows = rows[~rows.metric.str.startswith(("mmd2_p", f"{AGENTS}:"))]
        needed = {
            self.mean_name(place, domain): sum(map(len, self.pairs.values()))
            for place, tested in self.pairs.items()
            for domain in tables[place].domain.unique()
            if place_of(domain, tested)
        }
        groups = rows.groupby(list(self.parent.results.key), sort=False).value
        means = groups.mean(skipna=False).reset_index()
        complete = groups.size().to_numpy() == [needed.get(d, len(tables)) for d in means.domain]
        return pd.DataFrame(means[complete])

    def _parent_locked(self) -> AbstractContextManager[None]:
        """Hold the lock of the run above several splits, if there is one."""
        return self.parent.store.locked() if self.places else nullcontext()

    def _tested(self, place: str) -> list[str]:
        return self.pairs.get(place, [place])

    def _named_by(self, name: str) -> list[str]:
        """Return the splits that have a user's domain. Letter case counts only to break a tie."""
        tested = [each for place in self.places for each in self._tested(place)]
        for fold in (str, str.lower):
            if found := place_of(fold(name.strip()), list(map(fold, tested))):
                return [place for place in self.places if found in map(fold, self._tested(place))]
            if named := [p for p in self.pairs if fold(name).startswith(f"{fold(quoted(p))}/")]:
                return named
        added = [each for run in self.started().values() for each in run.added]
        if (asked := Domain.place_in(name)) and not place_of(name, added):
            known = unknown("place" if self.pairs else "split", asked, dict.fromkeys(tested))
            raise ShiftlabError(f"--domain: {known}")
        return self.places


def joined_name(place: str, domain: str, pairs: bool = False) -> str:
    """Return the name that a domain of the split `place` has in the joined tables.

    >>> joined_name("eth", "alpha=8"), joined_name("eth", "eth-late"), joined_name("", "alpha=8")
    ('eth/alpha=8', 'eth-late', 'alpha=8')
    >>> joined_name("eth", "hotel", pairs=True), joined_name("mean", "mean")
    ('eth/hotel', '"mean"')
    """
    if not place or (place_of(domain, [place]) and not pairs):
        return quoted(place) + domain.removeprefix(place)
    return f"{quoted(place)}/{domain}"


def is_mean(joined: str) -> bool:
    return joined.partition("/")[0].removesuffix(LATE) == MEAN


def describe_split(place: str, pairs: bool) -> str:
    return f"trained on {place}" if pairs else f"with {place} held out"


def _folder_names(places: Sequence[str]) -> dict[str, str]:
    """Return names that are short enough, and distinct also where letter case does not count."""
    names = {place: file_name(place) for place in places}
    counts = Counter(name.casefold() for name in names.values())
    return {
        place: name
        if counts[name.casefold()] == 1 and len(name.encode()) <= MAX_FOLDER_NAME
        else f"{name[:30]}~{number}"
        for number, (place, name) in enumerate(names.items(), start=1)
    }


def _renamed(tables: dict[str, pd.DataFrame], rename: Callable[[str, str], str]) -> pd.DataFrame:
    """Stack the splits' tables, with each domain named `rename(place, domain)`."""
    parts = []
    for place, table in tables.items():
        names = {domain: rename(place, domain) for domain in table.domain.unique()}
        parts.append(table.assign(domain=table.domain.map(names).astype(table.domain.dtype)))
    return pd.concat(parts, ignore_index=True)
