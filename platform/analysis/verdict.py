"""The verdict: which model to use, whether its lead is significant, and where it fails."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from shiftlab.analysis.estimates import MISSING
from shiftlab.analysis.invariance import INVARIANCE, invariance_finding
from shiftlab.analysis.leads import Lead, deciding_error, gain_over_baseline
from shiftlab.analysis.regions import Coverage, coverages
from shiftlab.analysis.reliance import channel_use
from shiftlab.analysis.replays import traffic_finding
from shiftlab.analysis.results import Results
from shiftlab.analysis.site_tracks import SITE_TRACKS, site_tracks_finding
from shiftlab.analysis.slices import by_kind, errors_in
from shiftlab.core.text import MAX_NAMED, join_names
from shiftlab.envs.domain import MEAN, Domain
from shiftlab.metrics.scorer import Sampler, Scorer
from shiftlab.storage.added import latest_adapted, original_of
from shiftlab.storage.migrations import OLD, OLD_SCORES
from shiftlab.uncertainty.coverage import COVERAGE

GROWTH_THRESHOLD = 1.5
"""A domain is named if the error there exceeds the model's reference error by this factor."""
MIN_ADVANTAGE = 0.05
"""Another model is named if its error in some domain is lower by this share."""


@dataclass(frozen=True)
class Verdict:
    model: str | None
    headline: str
    points: list[tuple[str, str]]
    """Pairs of a topic and its text."""


def verdict_on(results: Results) -> Verdict:
    """Recommend the model with the lowest `deciding_error`, and explain why."""
    if isinstance(explain := _explanation(results), str):
        return Verdict(None, explain, [])
    best, runner_up = explain.model, explain.runner_up
    points = {
        "Why": explain.reason(),
        "Its lead": explain.lead(runner_up) if runner_up else "",
        "Where it breaks": " ".join(explain.weaknesses()),
        "Kinds": " ".join(explain.weak_kinds()),
        "Regions": " ".join(explain.regions()),
        INVARIANCE: invariance_finding(results),
        "One forecast": explain.single_forecast(),
        SITE_TRACKS: site_tracks_finding(results, best),
        "Traffic needed": traffic_finding(results),
        "Its inputs": explain.inputs(),
        "Repair": " ".join(explain.adaptations()),
        "Not compared": " ".join(explain.omissions()),
        "Old scores": OLD_SCORES * results.has_old_scores,
    }
    return Verdict(
        best, explain.headline, [(topic, text) for topic, text in points.items() if text]
    )


def short_verdict(results: Results) -> tuple[str, str]:
    """Return the verdict's headline, and two sentences on why and on how sure that is."""
    if isinstance(explain := _explanation(results), str):
        return explain, ""
    return explain.headline, f"{explain.short_reason()} {explain.short_lead()}".strip()


def needs_more_seeds(results: Results) -> bool:
    """Tell whether there are too few seeds to test the recommended model's lead."""
    if isinstance(explain := _explanation(results), str) or not explain.runner_up:
        return False
    lead = Lead.of(results, explain.model, explain.runner_up)
    return math.isfinite(lead.amount) and lead.interval is None


def _explanation(results: Results) -> _Explanation | str:
    """Rank the models, or return a sentence on why there is no verdict."""
    if not (results.candidates and results.common_domains):
        return "No verdict: no test domain has fair results of every model."
    errors = {model: _errors(results, model) for model in results.candidates}
    common = {model: [errors[model][d] for d in results.common_domains] for model in errors}
    best, *others = sorted(common, key=lambda model: deciding_error(results, model))
    if deciding_error(results, best) == math.inf:
        return "No verdict: no model has a finite error in every domain."
    # Another run may hold the very same model.
    runner_up = next((model for model in others if common[model] != common[best]), None)
    return _Explanation(results, best, runner_up, errors)


class _Explanation:
    """Writes the sentences about the recommended model. `errors` are by model and domain."""

    def __init__(
        self,
        results: Results,
        model: str,
        runner_up: str | None,
        errors: dict[str, dict[str, float]],
    ) -> None:
        self.results, self.model, self.runner_up, self.errors = results, model, runner_up, errors
        self.worst = results.worst_domain(model)
        self.headline = f"Use {model}{', going by old scores' * self.worst.endswith(OLD)}."
        self.deciding = MEAN if results.averaged_domains else self.worst
        """The row of the tables by which it was ranked."""
        self.baseline = results.baseline or model
        """The constant-velocity model, or the recommended one if there is none."""

    def short_reason(self) -> str:
        count, models = len(self.results.common_domains), len(self.errors)
        subject = f"worst error in {count} test domains" if count > 1 else f"error in {self.worst}"
        if self.results.averaged_domains:
            subject = f"mean error over {self._averaged()}"
        text = f"Its {subject} is {self._deciding(self.model)}"
        if models == 1:
            return f"{text}. There is no other model to compare it with."
        text += f", the lowest of {models} models."
        if self.baseline == self.model:
            return text
        return f"{text} Constant velocity has {self._deciding(self.baseline)}."

    def short_lead(self) -> str:
        if not (rival := self.runner_up):
            return ""
        if not math.isfinite((lead := Lead.of(self.results, self.model, rival)).amount):
            return "No other model has a finite error in every domain."
        ahead = f"lead of {lead.share:.1%} over {rival}"
        if lead.interval is None:
            return f"One seed cannot tell its {ahead} from noise."
        if lead.interval[0] > 0:
            return f"Its {ahead} is beyond the noise between {lead.noise}."
        return f"Its {ahead} is within the noise between {lead.noise}, so either may be better."

    def reason(self) -> str:
        results, count, models = self.results, len(self.results.common_domains), len(self.errors)
        where = self.worst + f", the worst of {count} test domains," * (count > 1)
        error, baseline = self._deciding(self.model), self._deciding(self.baseline)
        metric = results.scorer.describe(results.best_of)
        text, case = f"Its {metric} in {where} is {error}", "worst case " * (count > 1)
        if averaged := results.averaged_domains:
            text, case = f"Its {metric} is {error} in the mean of {self._averaged()}", ""
        if models == 1:
            return f"{text}. There is no other model to compare it with."
        text += f", the lowest {case}of {models} models."
        if self.baseline == self.model:
            return text
        if not averaged:
            return f"{text} Constant velocity has {baseline} there."
        return f"{text} Constant velocity has {baseline}.{self._mean_gain(results.scorer)}"

    def lead(self, rival: str) -> str:
        where, lead = self.results.worst_domain(rival), Lead.of(self.results, self.model, rival)
        if not math.isfinite(lead.amount):
            return f"No other model has a finite error in every domain, not even {rival}."
        ahead = f"is {self._format(lead.amount)} ({lead.share:.1%}) ahead of"
        text = f"It {ahead} {rival}."
        if where != self.worst and not self.results.averaged_domains:
            text = f"Its worst case ({self.worst}) {ahead} the worst case of {rival} ({where})."
        if (interval := lead.interval) is None:
            return f"{text} One seed cannot tell that from noise: run again with seeds=3."
        span = f"95% interval: {interval[0]:z.3g} to {interval[1]:z.3g}"
        if interval[0] > 0:
            return f"{text} That exceeds the noise between {lead.noise} ({span})."
        text += f" That is within the noise between {lead.noise} ({span}),"
        return f"{text} so either may be better."

    def weaknesses(self) -> Iterator[str]:
        """Name the domains where the error grows, or where another model is better."""
        errors, baseline = self.errors[self.model], self.errors[self.baseline]
        averaged = self.results.averaged_domains  # their errors differ by the speed of the agents
        reference, grown = ("", []) if averaged else self._growth(self.model, list(errors))
        if grown:
            yield f"Compared with {reference}, its error grows in {join_names(grown)}."
        if failed := [d for d in errors if errors[d] == math.inf]:
            yield f"It has no finite error in {join_names(failed)}."
        if worse := [d for d in errors if errors[d] > baseline.get(d, math.inf)]:
            yield f"It is worse than constant velocity in {join_names(worse)}."
        elif averaged and self.baseline != self.model and not failed:
            yield "It is nowhere worse than constant velocity, over all agents of a place."
        if reference and not (grown or failed or worse):
            where = "Nowhere that was tested"
            if untested := [d for d in self.results.valid_domains if d not in errors]:
                where = f"Not in {join_names(list(errors))}"
                where += f", but it was not scored in {join_names(untested)}"
            yield f"{where}. Compared with {reference}, it stays under {GROWTH_THRESHOLD}×."
        if errors.keys() <= self.results.time_split_domains:
            yield "But the test is only a later time of the training data, and no other place."
        limits = {domain: (1 - MIN_ADVANTAGE) * error for domain, error in errors.items()}
        for rival, other in self.errors.items():
            better = [d for d in errors if other.get(d, math.inf) < limits[d] < math.inf]
            if better and rival != self.baseline:
                gain = max(1 - other[domain] / errors[domain] for domain in better)
                worst = self.results.worst_domain(rival)
                text = f"{rival} is up to {gain:.0%} better in {join_names(better)}"
                yield (
                    f"{text}."
                    if averaged
                    else (
                        f"{text}, but has "
                        f"{self._format(other[worst])} in {worst}, where {self.model} has "
                        f"{self._format(errors[worst])}."
                    )
                )

    def weak_kinds(self) -> Iterator[str]:
        """Name the kinds on which constant velocity is better, also than the single forecast."""
        results = self.results
        kinds = by_kind(results, results.scores, results.valid_domains)
        if self.baseline == self.model or not kinds:
            return
        named: set[object] = set()
        for scorer in dict.fromkeys([results.scorer, results.scorer.using(Sampler.SINGLE)]):
            found = errors_in(results.scores, scorer, kinds)
            own, other = (found.get(model, {}) for model in (self.model, self.baseline))
            shared = (kind for kind in kinds if kind in own.keys() & other.keys() - named)
            ratios = {kind: own[kind].mean / max(other[kind].mean, 1e-300) for kind in shared}
            if worse := sorted((k for k in ratios if ratios[k] > 1), key=lambda k: -ratios[k]):
                named.update(worse)
                names = join_names([f"{kind.label} ({ratios[kind] - 1:+.1%})" for kind in worse])
                metric = scorer.describe(results.best_of)
                yield f"Its {metric} is worse than constant velocity's on {names}."
        if not named:
            yield "On no kind of agent is it worse than constant velocity."

    def regions(self) -> Iterator[str]:
        """Name the domains and kinds where coverage fails, and say if learning there repairs it."""

        def named(some: list[Coverage]) -> str:
            return join_names([f"{each.label} ({each.share:.0%})" for each in some])

        if not (found := coverages(self.results, self.model)):
            return
        regions = f"Its {COVERAGE:.0%} regions"
        if low := [each for each in found if each.fails and each.share < COVERAGE]:
            yield f"{regions} hold too few of the true end points in {named(low)}."
        replayed = [each for each in low if not math.isnan(each.replayed)]
        for verb, repaired in (("repairs", True), ("does not repair", False)):
            own = (each for each in replayed if each.is_repaired == repaired)
            if names := [f"{each.label} ({each.replayed:.0%})" for each in own]:
                yield f"Learning from the site's own tracks {verb} that in {join_names(names)}."
        if high := [each for each in found if each.fails and each.share > COVERAGE]:
            yield f"{'They' if low else regions} are larger than needed in {named(high)}."
        if not (low or high):
            least, most = (f"{end(each.share for each in found):.0%}" for end in (min, max))
            shares = " to ".join(dict.fromkeys([least, most]))
            noisy = any(each.is_off for each in found)
            noise = f", which the test scenes cannot tell from {COVERAGE:.0%}" * noisy
            yield f"{regions} hold {shares} of the true end points{noise}."

    def omissions(self) -> Iterator[str]:
        """Name the domains in which only some of the models were scored."""
        results = self.results
        if not (partial := [d for d in results.valid_domains if d not in results.common_domains]):
            return
        names = join_names(partial)
        yield f"Not every model was scored in {names}, so the ranking leaves that out."
        for model, errors in self.errors.items():
            reference, grown = self._growth(model, [d for d in partial if d in errors])
            if grown and model != self.model:
                names = join_names(grown)
                yield f"Compared with {reference}, the error of {model} grows in {names}."

    def single_forecast(self) -> str:
        """Compare a single forecast with constant velocity, since best-of-K favours the model."""
        scorer = self.results.scorer
        single = scorer.using(Sampler.SINGLE)
        error = self.results.by_seed(self.model, self.deciding, single).mean()
        is_single = scorer.sampler.count(self.results.best_of) == 1
        if self.baseline == self.model or is_single or not math.isfinite(error):
            return ""
        where = "the mean" if self.results.averaged_domains else self.worst
        return (
            f"The {scorer.metric.label} of its single best guess is {self._format(error)} in "
            f"{where}, where constant velocity has {self._deciding(self.baseline)}."
            + self._mean_gain(single)
        )

    def inputs(self) -> str:
        uses = channel_use(self.results.probes, self.model)
        used = sorted(name for name, use in uses.items() if use.in_use)
        groups = {"does not lean": sorted(uses.keys() - used), "leans": used}
        return " ".join(
            f"It {verb} on {join_names(names)}." for verb, names in groups.items() if names
        )

    def adaptations(self) -> Iterator[str]:
        """Describe the gains from adapting this model, or else the first model that was adapted."""
        table = self.results.adaptation
        table = table[(table.method == "default") & (table.metric == str(self.results.scorer))]
        superseded = {
            name
            for run in (split.run for split in self.results.splits)
            for name in run.added
            if latest_adapted(run, original_of(run, name)) != name
        }
        table = table[np.isfinite(table.value) & ~table.domain.isin(superseded)]
        adapted = list(table.model)
        model = self.model if self.model in adapted or not adapted else adapted[0]
        by_domain = table[table.model == model].groupby("domain", sort=False)
        for domain, rows in islice(by_domain, MAX_NAMED):
            curve = rows.pivot(index="seed", columns="shots", values="value")
            ends = curve.iloc[:, [0, -1]].dropna()  # the seeds that have both scores
            if len(curve.columns) > 1 and 0 in curve and len(ends):
                before, after = map(self._format, ends.mean())
                scenes = f"{curve.columns[-1]} scenes of {domain}"
                yield f"Adapting on {scenes} takes {model} from {before} to {after}."
                if Domain.named(str(domain).removesuffix(OLD)).leaking_channels:
                    yield "That channel leaks the future, so the gain is no real accuracy."

    def _growth(self, model: str, domains: list[str]) -> tuple[str, list[str]]:
        """Return the name of a reference error, and the domains whose error is far above it.

        The reference is the validation error, or else the error in the model's best domain.
        """
        curves, errors = self.results.curves, self.errors[model]
        scores = curves[(curves.model == model) & (curves.metric == "score")]
        # An old run was validated on outdated scenes, which are no reference for new ones.
        same_scenes = not self.results.has_old_scores or self.worst.endswith(OLD)
        if len(scores) and same_scenes and not self.results.split_places:
            name, reference = "validation", float(scores.groupby("seed").value.min().mean())
        else:
            best = min(errors, key=errors.__getitem__)
            name, reference = best * (len(errors) > 1), errors[best]
        factors = {domain: errors[domain] / max(reference, 1e-300) for domain in domains}
        grown = (d for d in domains if factors[d] > GROWTH_THRESHOLD and errors[d] < math.inf)
        return name, [f"{d} ({factors[d]:.1f}×)" for d in sorted(grown, key=lambda d: -errors[d])]

    def _averaged(self) -> str:
        results = self.results
        return f"{len(results.averaged_domains)} {'pairs' if results.pairs else 'held-out places'}"

    def _deciding(self, model: str) -> str:
        return self._format(self.results.errors[model].get(self.deciding, MISSING).mean)

    def _mean_gain(self, scorer: Scorer) -> str:
        results = self.results
        gains = gain_over_baseline(results, results.scores, scorer, results.averaged_domains)
        if self.model not in gains:
            return ""
        return f" The mean gain over it is {gains[self.model]:+z.1%}."

    def _format(self, value: float) -> str:
        if not math.isfinite(value):
            return "no finite error"
        unit = f" {self.results.unit}" * self.results.scorer.metric.is_length
        return f"{value:#.3g}".rstrip(".") + unit


def _errors(results: Results, model: str) -> dict[str, float]:
    """Return a model's mean error in each valid domain that it has. NaN counts as infinite."""
    scored = results.errors[model]
    means = {domain: scored[domain].mean for domain in results.valid_domains if domain in scored}
    return {domain: math.inf if math.isnan(mean) else mean for domain, mean in means.items()}
