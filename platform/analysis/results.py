"""The stored tables of one run, or of several whose scores can be compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from shiftlab.analysis.estimates import Estimates, estimates, worst_domain
from shiftlab.config.models import ModelPlan
from shiftlab.envs.domain import LATE, MEAN, Domain, place_of, quoted
from shiftlab.metrics.scorer import Scorer
from shiftlab.storage.added import repeated_places
from shiftlab.storage.migrations import OLD
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits, describe_split, is_mean, joined_name
from shiftlab.storage.tables import ResultTable


class Split(NamedTuple):
    """A run folder that holds models: one split of a run, or a whole run without splits."""

    run: Run
    prefix: str
    """Put before its models' names when several runs are compared."""
    holdout: str
    """The place that it holds out, or for `pairs` trains on. "" for a whole run."""
    pairs: bool = False

    @property
    def description(self) -> str:
        return describe_split(self.holdout, self.pairs) if self.holdout else ""

    def joined_name(self, domain: str) -> str:
        return joined_name(self.holdout, domain, self.pairs)


class Pair(NamedTuple):
    """The two sides of a pair, `quoted` so that neither is taken for a mean."""

    trained_on: str
    tested: str
    """With its shifts."""


@dataclass(frozen=True)
class Results:
    """The scores of comparable runs, which are keyed by their labels."""

    runs: dict[str, Run]

    @classmethod
    def of(cls, run: Run) -> Results:
        return cls({str(run): run})

    @classmethod
    def grouped(cls, runs: Sequence[Run]) -> list[Results]:
        """Group the runs whose scores can be compared."""
        names = [PurePosixPath(run.location).name for run in runs]
        groups: list[dict[str, Run]] = []
        for name, run in zip(names, runs, strict=True):
            fitting = (g for g in groups if all(_comparable(run, other) for other in g.values()))
            if (group := next(fitting, None)) is None:
                groups.append(group := {})
            group[name if names.count(name) == 1 else str(run)] = run
        return list(map(cls, groups))

    @property
    def title(self) -> str:
        return " and ".join(self.runs)

    @cached_property
    def splits(self) -> list[Split]:
        return [
            Split(split, self._prefix(label), place, bool(RunSplits(run).pairs))
            for label, run in self.runs.items()
            for place, split in _started_splits(run).items()
        ]

    @property
    def unit(self) -> str:
        return str(self.splits[0].run.manifest["unit"])

    @property
    def best_of(self) -> int:
        return self.splits[0].run.experiment.source.best_of

    @property
    def scorer(self) -> Scorer:
        """The scorer of the first run, by which all models are ranked."""
        return self.splits[0].run.experiment.scorer

    def heading(self, scorer: Scorer | None = None) -> str:
        text = (scorer or self.scorer).describe(self.best_of, self.unit)
        return text[0].upper() + text[1:]

    @cached_property
    def plans(self) -> dict[str, ModelPlan]:
        """Each model's plan by its name in `scores`, in the order of the sweep files."""
        return {
            self._prefix(label) + name: plan
            for label, run in self.runs.items()
            for name, plan in run.experiment.models.items()
        }

    @cached_property
    def oracles(self) -> set[str]:
        return {name for name, plan in self.plans.items() if plan.rule.is_oracle}

    @property
    def split_places(self) -> list[str]:
        """The place that each split holds out or trains on. Empty without splits."""
        return list(dict.fromkeys(split.holdout for split in self.splits if split.holdout))

    @cached_property
    def pairs(self) -> dict[str, list[str]]:
        """The test places of each training place. Empty unless this is a run of pairs."""
        return self._first.pairs

    def pair_of(self, domain: str) -> Pair | None:
        for place, tested in self.pairs.items():
            if (own := domain.removeprefix(f"{quoted(place)}/")) == domain:
                continue
            if found := place_of(own, tested):
                own = joined_name(found, own)
            elif len(tested) == 1 and not Domain.named(own).place:
                own = joined_name(tested[0], own)
            return Pair(quoted(place), own)
        return None

    @cached_property
    def means(self) -> dict[str, dict[str, str]]:
        """For each stored mean over the splits, the domains that it is of, each with its split."""
        found: dict[str, dict[str, str]] = {}
        for split in self.splits:
            for domain in split.run.results.read().domain.unique() if split.holdout else ():
                name = self._first.mean_name(split.holdout, domain)
                found.setdefault(name, {})[split.joined_name(domain)] = split.holdout
        return {name: parts for name, parts in found.items() if name in set(self.scores.domain)}

    @cached_property
    def scores(self) -> pd.DataFrame:
        return self._of_runs(lambda run: run.results)

    @cached_property
    def adaptation(self) -> pd.DataFrame:
        return self._of_runs(lambda run: run.adaptation)

    @cached_property
    def probes(self) -> pd.DataFrame:
        return _stacked([(split.prefix, split.run.probes) for split in self.splits])

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The learning curves of the runs that validate by `scorer`."""
        matching = (split for split in self.splits if split.run.experiment.scorer == self.scorer)
        return _stacked([(split.prefix, split.run.curves) for split in matching])

    @cached_property
    def models(self) -> list[str]:
        """The models with scores, in the order of the sweep files, without adapted ones."""
        scored = set(self.scores.model)
        return [name for name in self.plans if name in scored]

    @cached_property
    def candidates(self) -> list[str]:
        """The models that the verdict may recommend: all but the oracles."""
        return [model for model in self.models if model not in self.oracles]

    @cached_property
    def baseline(self) -> str | None:
        """The constant-velocity model, if there is one."""
        return next((m for m in self.candidates if self.plans[m].kind == "constant-velocity"), None)

    @cached_property
    def domains(self) -> list[str]:
        return list(self.scores.domain[self.scores.model.isin(self.models)].unique())

    @cached_property
    def valid_domains(self) -> list[str]:
        """The domains that are a valid test: no training data, repeats or means over splits.

        Scores on outdated scenes count only if there are no others.
        """
        excluded: set[str] = set()
        for split in self.splits:
            names = {name for name, facts in split.run.added.items() if facts["seen"]}
            names |= repeated_places(split.run)
            joined = set(map(split.joined_name, names))
            names = joined if split.pairs else joined | names  # other pairs did not train on it
            excluded |= {name + end for name in names for end in ("", LATE, OLD)}
        tested = (d for d in self.domains if not (self.split_places and is_mean(d)))
        named = {domain: Domain.named(domain.removesuffix(OLD)) for domain in tested}
        found = [d for d, own in named.items() if not excluded & {d, own.place, *own.places}]
        return [domain for domain in found if not domain.endswith(OLD)] or found

    @property
    def common_domains(self) -> list[str]:
        """The valid domains in which every candidate was scored. Models are ranked on these."""
        return [d for d in self.valid_domains if all(d in self.errors[m] for m in self.candidates)]

    @cached_property
    def averaged_domains(self) -> list[str]:
        """The domains of splits that differ only in their place. If any, their mean ranks models.

        The worst of them would be the place with the fastest agents, whatever the model.
        """
        parts = self.means.get(MEAN, {}) if MEAN in self.sweep_domains else {}
        return list(parts) if parts.keys() <= set(self.common_domains) else []

    @cached_property
    def sweep_domains(self) -> list[str]:
        """The first run's test domains. With splits: the last of each place, and all the means."""
        names = self.splits[0].run.manifest["test_domains"]
        if self.split_places:
            means = [self._first.mean_name(self.split_places[0], name) for name in names]
            last = (
                split.joined_name(name)
                for split in self.splits
                for name in split.run.manifest["test_domains"]
                if self._first.mean_name(split.holdout, name) == means[-1]
            )
            names = list(dict.fromkeys([*last, *means]))
        old = [name + OLD for name in names]
        return [name for name in old if name in self.domains] or names

    @property
    def has_old_scores(self) -> bool:
        return any(table.domain.str.endswith(OLD).any() for table in (self.scores, self.adaptation))

    @property
    def time_split_domains(self) -> set[str]:
        """The test domains that are only a later time of a training domain."""
        return {name for split in self.splits for name in split.run.manifest.get("ends", ())}

    @cached_property
    def errors(self) -> Estimates:
        """Each model's `scorer` by domain. A run from before that metric existed has none."""
        return {model: {} for model in self.models} | estimates(self.scores, self.scorer)

    def worst_domain(self, model: str) -> str:
        return worst_domain({domain: self.errors[model][domain] for domain in self.common_domains})

    def by_seed(self, model: str, domain: str, scorer: Scorer | None = None) -> pd.Series[float]:
        rows = self.scores[self.scores.metric == str(scorer or self.scorer)]
        return rows.value[(rows.model == model) & (rows.domain == domain)]

    @cached_property
    def _first(self) -> RunSplits:
        return RunSplits(next(iter(self.runs.values())))

    def _prefix(self, label: str) -> str:
        return f"{label}: " * (len(self.runs) > 1)

    def _of_runs(self, table: Callable[[Run], ResultTable]) -> pd.DataFrame:
        return _stacked([(self._prefix(label), table(run)) for label, run in self.runs.items()])


def _comparable(one: Run, other: Run) -> bool:
    """Return whether two runs have the same splits, and each split has the same test."""
    a, b = _started_splits(one), _started_splits(other)
    return a.keys() == b.keys() and all(_same_test(a[place], b[place]) for place in a)


def _same_test(*pair: Run) -> bool:
    """Return whether two runs share a protocol, and equally named domains have equal futures."""
    protocols = {
        (run.experiment.source.best_of, run.experiment.source.collision, run.manifest["unit"])
        for run in pair
    }
    key = "truths" if all("truths" in run.manifest for run in pair) else "data"
    a, b = (_test_hashes(run, key) for run in pair)
    common = a.keys() & b.keys()
    scored = set.intersection(*(set(run.results.read().domain) for run in pair))
    return len(protocols) == 1 and bool(common and scored) and all(a[n] == b[n] for n in common)


def _test_hashes(run: Run, key: str) -> dict[str, str]:
    hashes: dict[str, str] = run.manifest[key]
    if key == "data":  # older runs hash only whole parts of the data
        hashes = {n.removeprefix("test/"): h for n, h in hashes.items() if n.startswith("test/")}
    return {name: facts["truth"] for name, facts in run.added.items()} | hashes


def _started_splits(run: Run) -> dict[str, Run]:
    return RunSplits(run).started() or {"": run}


def _stacked(tables: list[tuple[str, ResultTable]]) -> pd.DataFrame:
    """Concatenate tables, with a prefix before the models' names in each."""
    frames = ((prefix, table.read()) for prefix, table in tables)
    return pd.concat([f.assign(model=prefix + f.model) for prefix, f in frames], ignore_index=True)
