"""The stored tables of one run, or of several whose scores can be compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from shiftlab.analysis.estimates import Estimates, estimates, worst_domain
from shiftlab.config.models import ModelPlan
from shiftlab.envs.dataset import LATE
from shiftlab.envs.domain import Domain
from shiftlab.metrics.scorer import Scorer
from shiftlab.storage.added import repeated_places
from shiftlab.storage.migrations import OLD
from shiftlab.storage.run import Run
from shiftlab.storage.splits import MEAN, RunSplits, joined_name, mean_name
from shiftlab.storage.tables import ResultTable


@dataclass(frozen=True)
class Part:
    """A folder with models of its own: a run, or one of its splits."""

    run: Run
    prefix: str
    """What stands before its models' names, to tell them from another run's."""
    place: str
    """The place that it holds out, if it is a split."""


@dataclass(frozen=True)
class Results:
    runs: dict[str, Run]
    """By their labels."""

    @classmethod
    def of(cls, run: Run) -> Results:
        return cls({str(run): run})

    @classmethod
    def grouped(cls, runs: Sequence[Run]) -> list[Results]:
        """Put runs together if their scores mean the same."""
        names = [PurePosixPath(run.location).name for run in runs]
        groups: list[dict[str, Run]] = []
        for name, run in zip(names, runs, strict=True):
            fitting = (g for g in groups if all(comparable(run, other) for other in g.values()))
            if (group := next(fitting, None)) is None:
                groups.append(group := {})
            group[name if Counter(names)[name] == 1 else str(run)] = run
        return list(map(cls, groups))

    @property
    def title(self) -> str:
        return " and ".join(self.runs)

    @cached_property
    def parts(self) -> list[Part]:
        return [
            Part(part, self._prefix(label), place)
            for label, run in self.runs.items()
            for place, part in _parts(run).items()
        ]

    @property
    def unit(self) -> str:
        return str(self.parts[0].run.manifest["unit"])

    @property
    def best_of(self) -> int:
        return self.parts[0].run.experiment.source.best_of

    @property
    def scorer(self) -> Scorer:
        """That of the first run. All are ranked by it."""
        return self.parts[0].run.experiment.scorer

    def heading(self, scorer: Scorer | None = None) -> str:
        text = (scorer or self.scorer).describe(self.best_of, self.unit)
        return text[0].upper() + text[1:]

    @cached_property
    def plans(self) -> dict[str, ModelPlan]:
        """By the models' names in `scores`, in the order of the sweep files."""
        return {
            self._prefix(label) + name: plan
            for label, run in self.runs.items()
            for name, plan in run.experiment.models.items()
        }

    @cached_property
    def oracles(self) -> set[str]:
        return {name for name, plan in self.plans.items() if plan.rule.is_oracle}

    @property
    def holdouts(self) -> list[str]:
        return [part.place for part in self.parts if part.place]

    @cached_property
    def scores(self) -> pd.DataFrame:
        return self._of_runs(lambda run: run.results)

    @cached_property
    def adaptation(self) -> pd.DataFrame:
        return self._of_runs(lambda run: run.adaptation)

    @cached_property
    def probes(self) -> pd.DataFrame:
        return _stacked([(part.prefix, part.run.probes) for part in self.parts])

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Of the runs that validate by `scorer`."""
        alike = (part for part in self.parts if part.run.experiment.scorer == self.scorer)
        return _stacked([(part.prefix, part.run.curves) for part in alike])

    @cached_property
    def models(self) -> list[str]:
        """Those with results, in the order of the sweep files. Adapted ones are not among them."""
        scored = set(self.scores.model)
        return [name for name in self.plans if name in scored]

    @cached_property
    def candidates(self) -> list[str]:
        """The models that no test domain has helped to choose."""
        return [model for model in self.models if model not in self.oracles]

    @cached_property
    def domains(self) -> list[str]:
        return list(self.scores.domain[self.scores.model.isin(self.models)].unique())

    @cached_property
    def fair(self) -> list[str]:
        """The domains that can test a model: unseen, each once, and old only if all are."""
        apart = {MEAN} if self.holdouts else set()
        for run in (part.run for part in self.parts):
            names = {name for name, facts in run.added.items() if facts["seen"]}
            names |= repeated_places(run)
            apart |= {name + end for name in names for end in ("", LATE, OLD)}

        def counts(domain: str) -> bool:
            return not apart & {domain, *Domain.named(domain.removesuffix(OLD)).places}

        found = list(filter(counts, self.domains))
        return [domain for domain in found if not domain.endswith(OLD)] or found

    @cached_property
    def judged(self) -> list[str]:
        """The fair domains that every candidate has. Models are ranked on these."""
        return [d for d in self.fair if all(d in self.errors[m] for m in self.candidates)]

    @cached_property
    def swept(self) -> list[str]:
        """The first run's own test domains. Of splits, each under the last shift, and the means."""
        names = self.parts[0].run.manifest["test_domains"]
        if self.holdouts:
            last = [joined_name(p.place, p.run.manifest["test_domains"][-1]) for p in self.parts]
            names = last + [mean_name(joined_name(self.holdouts[0], name)) for name in names]
        old = [name + OLD for name in names]
        return [name for name in old if name in self.domains] or names

    @property
    def has_old_scores(self) -> bool:
        return any(table.domain.str.endswith(OLD).any() for table in (self.scores, self.adaptation))

    @property
    def ends(self) -> set[str]:
        """The test domains that are the ends of training domains."""
        return {name for part in self.parts for name in part.run.manifest.get("ends", ())}

    @cached_property
    def errors(self) -> Estimates:
        return estimates(self.scores, self.scorer)

    def worst_domain(self, model: str) -> str:
        return worst_domain({domain: self.errors[model][domain] for domain in self.judged})

    def by_seed(self, model: str, domain: str, scorer: Scorer | None = None) -> pd.Series[float]:
        table, metric = self.scores, str(scorer or self.scorer)
        return table.value[
            (table.model == model) & (table.domain == domain) & (table.metric == metric)
        ]

    def _prefix(self, label: str) -> str:
        return f"{label}: " * (len(self.runs) > 1)

    def _of_runs(self, table: Callable[[Run], ResultTable]) -> pd.DataFrame:
        return _stacked([(self._prefix(label), table(run)) for label, run in self.runs.items()])


def comparable(one: Run, other: Run) -> bool:
    """Tell whether two runs have one protocol, and the same futures in test domains of one name."""
    ours, theirs = _parts(one), _parts(other)
    if ours.keys() != theirs.keys():
        return False
    for first, second in ((ours[place], theirs[place]) for place in ours):
        key = "truths" if all("truths" in run.manifest for run in (first, second)) else "data"
        (protocol, truths), (their_protocol, their_truths) = (
            _test(run, key) for run in (first, second)
        )
        common = truths.keys() & their_truths.keys()
        domains = set(first.results.read().domain) & set(second.results.read().domain)
        if (
            protocol != their_protocol
            or not (common and domains)
            or any(truths[n] != their_truths[n] for n in common)
        ):
            return False
    return True


def _test(run: Run, key: str) -> tuple[tuple[Any, ...], dict[str, str]]:
    source, manifest = run.experiment.source, run.manifest
    truths = manifest[key]
    if key == "data":
        truths = {
            n.removeprefix("test/"): hash for n, hash in truths.items() if n.startswith("test/")
        }
    added = {name: facts["truth"] for name, facts in run.added.items()}
    return (source.best_of, source.collision, manifest["unit"]), added | truths


def _parts(run: Run) -> dict[str, Run]:
    return RunSplits(run).started() or {"": run}


def _stacked(tables: list[tuple[str, ResultTable]]) -> pd.DataFrame:
    frames = [(prefix, table.read()) for prefix, table in tables]
    return pd.concat(
        [each.assign(model=prefix + each.model) for prefix, each in frames], ignore_index=True
    )
