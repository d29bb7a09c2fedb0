"""A run as a set of splits, so that other modules treat one split and several alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TypeVar

import pandas as pd

from shiftlab.config.experiment import Experiment
from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.core.logging import log
from shiftlab.envs.domain import Domain
from shiftlab.storage import migrations
from shiftlab.storage.run import Run

MEAN = "mean"
"""The place name of the rows that hold the mean over the splits."""
T = TypeVar("T")


class RunSplits:
    """The splits of a run, by held-out place.

    With several, each is a run under `splits/`, and the parent run holds their joined tables.
    Otherwise the parent is the only split, and its held-out place is "".
    """

    def __init__(self, parent: Run, experiment: Experiment | None = None) -> None:
        """`experiment` is needed if the run does not exist yet."""
        self.parent, self._experiment = parent, experiment or parent.experiment
        self.holdouts = self._experiment.source.holdouts()

    @cached_property
    def runs(self) -> dict[str, Run]:
        folder, trusted = f"{self.parent.location}/splits", self.parent.trust_code
        return {p: Run(f"{folder}/{p}", trusted) for p in self.holdouts} or {"": self.parent}

    def started(self) -> dict[str, Run]:
        return {place: run for place, run in self.runs.items() if run.exists()}

    def single_run(self) -> Run:
        """Return the only split. Raises `ShiftlabError` if there are several."""
        if self.holdouts:
            raise ShiftlabError(
                f"{self.parent} has models for each held-out place. Give one split, as in "
                f"--run {self.parent}/splits/{self.holdouts[0]}"
            )
        return self.parent

    @contextmanager
    def training(self) -> Iterator[None]:
        """Start or resume the parent run of several splits, and hold its lock."""
        if not self.holdouts:
            yield
            return
        self._experiment.splits()[self.holdouts[0]].load_data()  # fail before creating a folder
        with self.parent.store.locked():
            self.parent.begin(self._experiment, None)
            yield

    def map(
        self,
        work: Callable[[Run, list[str]], T],
        domains: Sequence[str] = (),
        only: str | None = None,
    ) -> dict[str, T]:
        """Call `work(split, its domains)` on each trained split. Return the results by place.

        A domain applies to the split that it names, or to all if it names none. A split is skipped
        if none of the given `domains` applies to it, or if the domain `only` does not.
        """
        if not self.holdouts:
            return {"": work(self.parent, list(domains))}
        results = {}
        with self.parent.store.locked():
            for place, run in self.runs.items():
                names = [name for name in domains if self._applies(name, place)]
                wanted = (names or not domains) and (only is None or self._applies(only, place))
                if wanted and run.exists() and run.trained():
                    log.info(f"With {place} held out")
                    results[place] = work(run, names)
                    self.write_joined_tables()
        if not results:
            raise ShiftlabError(
                f"{self.parent.location} has no trained model there yet. Resume its sweep first"
            )
        return results

    def write_joined_tables(self) -> None:
        """Write the joined tables. The caller holds the parent's lock."""
        if not self.holdouts:
            return
        parent, runs = self.parent, self.runs
        if migrations.is_old(parent) and not all(map(migrations.is_old, self.started().values())):
            migrations.upgrade(parent)  # or the new scores of a split would be read as old
        results = self.joined({place: run.results.read() for place, run in runs.items()})
        parent.results.write(pd.concat([results, self._means(results)]))
        adapted = self.joined({place: run.adaptation.read() for place, run in runs.items()})
        if len(adapted) or parent.adaptation.path.exists():
            parent.adaptation.write(adapted)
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
        """Stack the splits' tables, with a column `holdout` if the run has several."""
        parts = (each.assign(holdout=place) if place else each for place, each in tables.items())
        return pd.concat(parts, ignore_index=True)

    def joined(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """Stack the splits' tables, with each domain under its `joined_name`."""
        parts = (
            each.assign(domain=_renamed(each.domain, partial(joined_name, place)))
            for place, each in tables.items()
        )
        return pd.concat(parts, ignore_index=True)

    def _means(self, joined: pd.DataFrame) -> pd.DataFrame:
        """Return the mean over the splits of each result that all of them have."""
        pooled = joined[~joined.metric.str.startswith("mmd2_p")]
        pooled = pooled.assign(domain=_renamed(pooled.domain, mean_name))
        groups = pooled.groupby(list(self.parent.results.key), sort=False).value
        return groups.mean(skipna=False)[groups.size() == len(self.runs)].reset_index()

    def _applies(self, name: str, holdout: str) -> bool:
        place = next(iter(Domain(Domain.place_in(name).lower()).places), "")
        if place and place not in self.runs:
            raise ShiftlabError(f"--domain: {unknown('split', place, self.runs)}")
        return place in ("", holdout)


def joined_name(holdout: str, domain: str) -> str:
    """Return the name that a split's domain has in the joined tables.

    >>> joined_name("eth", "alpha=8"), joined_name("eth", "eth-late"), joined_name("", "alpha=8")
    ('eth/alpha=8', 'eth-late', 'alpha=8')
    """
    has_place = not holdout or Domain.named(domain).places[:1] == (holdout,)
    return domain if has_place else f"{holdout}/{domain}"


def mean_name(joined: str) -> str:
    """Return the name of the mean over the splits that a domain is part of."""
    return MEAN + joined.removeprefix(Domain.named(joined).places[0])


def _renamed(names: pd.Series[str], rename: Callable[[str], str]) -> pd.Series[str]:
    return names.map({name: rename(name) for name in names.unique()}).astype(names.dtype)
