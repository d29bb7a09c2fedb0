"""Tables of the errors by place, pair, kind and length of history, for terminal and report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd

from shiftlab.analysis import slices
from shiftlab.analysis.comparisons import best_models
from shiftlab.analysis.estimates import Estimate, describe_seeds
from shiftlab.analysis.leads import gain_over_baseline
from shiftlab.analysis.results import Results
from shiftlab.analysis.slices import Slice
from shiftlab.envs.domain import MEAN
from shiftlab.metrics.regions import AREA, COVERED, END_NLL
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.rendering.table import Cell, Table
from shiftlab.storage.splits import is_mean
from shiftlab.uncertainty.coverage import COVERAGE

GAIN = "gain: how far the error is under constant velocity's, in the mean over places."
SMALL = 0.01
"""Only errors below this get a fourth decimal, so that six models fit in 80 columns."""
_BOLD = "The lowest {} is bold."


@dataclass(frozen=True)
class Breakdowns:
    """The tables of some models' `scores` in some domains, which may include means over splits."""

    results: Results
    scores: pd.DataFrame
    models: list[str]
    domains: list[str]

    @classmethod
    def of(cls, results: Results, domains: list[str]) -> Self:
        scored = [domain for domain in domains if domain in results.domains]
        scores = results.scores[results.scores.model.isin(results.models)]
        return cls(results, scores, results.models, scored)

    @cached_property
    def kinds(self) -> list[Slice]:
        return slices.by_kind(self.results, self.scores, self._tested)

    @cached_property
    def histories(self) -> list[Slice]:
        return slices.by_history(self.scores, self._tested)

    @property
    def history_domains(self) -> str:
        places = slices.by_place(self.results, self.histories[0].domains)
        return f"In {'the mean of ' * (len(places) > 1)}{', '.join(p.label for p in places)}."

    @property
    def has_gains(self) -> bool:
        return bool(self._gains(self.results.scorer))

    def by_place(self, scorer: Scorer) -> Table:
        """Tabulate a family of metrics by test place. Pairs are averaged over training places."""
        family, note = scorer.family(), _BOLD.format(scorer.metric.label)
        places = slices.by_place(self.results, self._tested)
        means = [Slice(name, (name,)) for name in self._means]
        rows, totals = (self._rows(family, scorer, each) for each in (places, means))
        if means and scorer.sampler is Sampler.DIVERSE:
            iid = scorer.using(Sampler.INDEPENDENT)
            totals += self._rows(iid.family(), iid, [means[-1]._replace(label=" iid")])
            note += " iid: the mean with independent draws in place of the diverse set."
        if scorer == self.results.scorer and self.has_gains:
            gains = list(map(self._gains, family))
            texts = ("/".join(f"{g[m]:+z.0%}" for g in gains if m in g) for m in self.models)
            totals.append((" gain", list(map(Cell, texts))))
            note += f" {GAIN}"
        corner = "tested" if self.results.pairs else "domain"
        note += " A row is the mean over the training places." * bool(self.results.pairs)
        title = f"{self._title(family)}, {self._seeds}"
        return Table(title, note, [corner, *self.models], rows, totals)

    def by_family(self) -> Table:
        """Tabulate the single, marginal and joint errors together, for a run without splits."""
        scorers = slices.families(self.results.scorer)
        scorers = [each for each in scorers if each.metric.best_of and each.metric.is_length]
        rows = [
            row
            for domain in self.domains
            for scorer in scorers
            for label in [f"{domain}: " * (len(self.domains) > 1) + _family_name(scorer)]
            for row in self._rows(scorer.family(), scorer, [Slice(label, (domain,))])
        ]
        labels = dict.fromkeys(each.metric.label for s in scorers for each in s.family())
        unit, k = self.results.unit, self.results.best_of
        title = f"{' / '.join(labels)} in {unit}: single, and best of {k}"
        return Table(title, self._note(scorers[0]), ["errors", *self.models], rows)

    def matrix(self, model: str) -> Table:
        """Tabulate a model's errors from each training place to each test place."""
        family = self.results.scorer.family()
        pairs = slices.by_pair(self.results, self._tested)
        cells = [each for row in pairs.values() for each in row.values()]
        found = [slices.errors_in(self.scores, s, cells).get(model, {}) for s in family]
        *rows, total = (
            (place, [Cell(_text(found, each)) for each in row.values()])
            for place, row in pairs.items()
        )
        title = f"{model}: {self._title(family)}, from place to place"
        note = f"Rows: trained on. Columns: tested on. {self._seeds.capitalize()}."
        return Table(title, note, ["trained", *pairs[MEAN]], rows, [total])

    def best_trained(self) -> str | None:
        """Return the model with the lowest mean error. A trained one goes before any other."""
        everywhere, plans = Slice(MEAN, tuple(self._tested)), self.results.plans
        found = slices.errors_in(self.scores, self.results.scorer, [everywhere])
        trained = {m: row for m, row in found.items() if m not in plans or plans[m].trainable}
        best = best_models(trained, everywhere, self.results.oracles)
        return min(best) if best else next(iter(trained or found), None)

    def by_kind(self, family: Sequence[Scorer], scorer: Scorer) -> Table:
        counts = slices.agents_in(self.scores, self.kinds)
        rows = [
            (label, [Cell(f"{counts[kind]:,}"), *cells])
            for kind, (label, cells) in zip(
                self.kinds, self._rows(family, scorer, self.kinds), strict=True
            )
        ]
        note = f"{self._note(scorer)} An agent counts once in each scene, with all others in it."
        return Table(
            f"{self._title(family)}, by kind", note, ["kind", "agents", *self.models], rows
        )

    def by_history(self, scorer: Scorer) -> Table:
        """Tabulate a metric with a row for each model, and a column for each length of history."""
        labels, columns = zip(*self._rows([scorer], scorer, self.histories), strict=True)
        rows = list(zip(self.models, zip(*columns, strict=True), strict=True))
        title = f"{self._title([scorer])}, by length of history"
        note = (
            f"{self._note(scorer)} {self.history_domains} The last column has the scored agents, "
            "and the others those with a whole future and fewer sightings."
        )
        return Table(title, note, ["sightings", *labels], rows)

    def regions(self, kinds: bool = False) -> Table:
        """Tabulate the regions' coverage and area, by place or by kind."""
        title = (
            f"Coverage / area in {self.results.unit}² of {COVERAGE:.0%} regions at the last step"
        )
        note = "Regions are calibrated on the validation scenes. Compare areas at equal coverage."
        formats = {COVERED: "{:.0%}".format, AREA: three_digits}
        return self._of_end_points(title, f"Mean over seeds. {note}", formats, kinds)

    def end_nll(self, kinds: bool = False) -> Table:
        title = f"NLL of the end point in nats, for positions in {self.results.unit}"
        note = "Mean over seeds. Lower is better."
        return self._of_end_points(title, note, {END_NLL: "{:z.2f}".format}, kinds)

    def _of_end_points(
        self, title: str, note: str, formats: Mapping[str, Callable[[float], str]], kinds: bool
    ) -> Table:
        """Tabulate some metrics of regions together, in the slices that have them."""

        def rows(own: Sequence[Slice]) -> list[tuple[str, list[Cell]]]:
            found = {name: slices.errors_in(self.scores, name, own) for name in formats if own}

            def cell(model: str, each: Slice) -> Cell:
                means = ((name, values.get(model, {}).get(each)) for name, values in found.items())
                return Cell("/".join(formats[name](value.mean) for name, value in means if value))

            lines = ((each.label, [cell(model, each) for model in self.models]) for each in own)
            return [(label, cells) for label, cells in lines if any(each.text for each in cells)]

        if kinds:
            return Table(f"{title}, by kind", note, ["kind", *self.models], rows(self.kinds))
        places = slices.by_place(self.results, self._tested)
        totals = rows([Slice(name, (name,)) for name in self._means])
        header = ["tested" if self.results.pairs else "domain", *self.models]
        return Table(title, note, header, rows(places), totals)

    @cached_property
    def _means(self) -> list[str]:
        return [domain for domain in self.domains if self.results.split_places and is_mean(domain)]

    @cached_property
    def _tested(self) -> list[str]:
        return [domain for domain in self.domains if domain not in self._means]

    @cached_property
    def _seeds(self) -> str:
        return describe_seeds(self.scores)

    def _gains(self, scorer: Scorer) -> dict[str, float]:
        parts = self.results.means.get(self._means[-1], {}) if self._means else {}
        return gain_over_baseline(self.results, self.scores, scorer, list(parts))

    def _rows(
        self, family: Sequence[Scorer], ranked: Scorer, own: Sequence[Slice]
    ) -> list[tuple[str, list[Cell]]]:
        """Return a row for each slice, with each model's `family`. The best is by `ranked`."""
        found = {each: slices.errors_in(self.scores, each, own) for each in family} if own else {}
        rows = []
        for each in own:
            best = best_models(found[ranked], each, self.results.oracles)
            texts = {m: _text([f.get(m, {}) for f in found.values()], each) for m in self.models}
            rows.append((each.label, [Cell(text, m in best) for m, text in texts.items()]))
        return rows

    def _title(self, family: Sequence[Scorer]) -> str:
        both = replace(family[0].metric, label=" / ".join(each.metric.label for each in family))
        return self.results.heading(Scorer(both, family[0].sampler))

    def _note(self, scorer: Scorer) -> str:
        return f"{self._seeds.capitalize()}. {_BOLD.format(scorer.metric.label)}"


def _text(found: Sequence[dict[Slice, Estimate]], own: Slice) -> str:
    return "/".join(each[own].format(SMALL) for each in found if own in each)


def three_digits(value: float) -> str:
    """Round to three digits, with no exponent for thousands.

    >>> [three_digits(each) for each in (0.04567, 7, 4567.8)]
    ['0.0457', '7.00', '4568']
    """
    return f"{value:.0f}" if 99.9 < value < 1e6 else f"{value:#.3g}"


def _family_name(scorer: Scorer) -> str:
    if scorer.sampler is Sampler.SINGLE:
        return "single"
    return scorer.metric.best_of + " iid" * (scorer.sampler is Sampler.INDEPENDENT)
