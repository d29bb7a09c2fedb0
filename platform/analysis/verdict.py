"""Which model to use, whether its lead is real, and where it breaks, in plain sentences."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shiftlab.analysis.comparisons import lead_interval
from shiftlab.analysis.reliance import channel_use
from shiftlab.analysis.results import Results
from shiftlab.envs.domain import Domain
from shiftlab.metrics.scorer import Sampler
from shiftlab.storage.added import latest_adapted, original_of
from shiftlab.storage.migrations import OLD, OLD_SCORES

BREAKS_FROM = 1.5
"""An error that is this many times another counts as a break."""
BEATEN_BY = 0.05
MOST_NAMED = 4


@dataclass(frozen=True)
class Verdict:
    model: str | None
    headline: str
    points: list[tuple[str, str]]
    """Each with its topic."""


def verdict_on(results: Results) -> Verdict:
    """The best model is the one with the least error in its own worst domain."""
    if not (results.candidates and results.judged):
        return Verdict(None, "No verdict: no test domain has fair results of every model.", [])

    def worst(model: str) -> float:
        return _finite(results.errors[model][results.worst_domain(model)].mean)

    best, *others = sorted(results.candidates, key=worst)
    if worst(best) == math.inf:
        return Verdict(None, "No verdict: no model has a finite error in every domain.", [])
    case = _Case(results, best)
    # Another run may hold the very same model.
    rival = next((m for m in others if results.errors[m] != results.errors[best]), None)
    points = {
        "Why": case.reason(),
        "Its lead": case.lead(rival) if rival else "",
        "Where it breaks": " ".join(case.breaks()),
        "One forecast": case.single(),
        "Its inputs": case.inputs(),
        "Repair": " ".join(case.repairs()),
        "Not compared": " ".join(case.omissions()),
        "Old scores": OLD_SCORES * results.has_old_scores,
    }
    headline = f"Use {best}" + ", going by old scores" * case.worst.endswith(OLD)
    return Verdict(best, f"{headline}.", [(topic, text) for topic, text in points.items() if text])


class _Case:
    """What speaks for and against one model."""

    def __init__(self, results: Results, model: str) -> None:
        self.results, self.model, self.worst = results, model, results.worst_domain(model)
        self.own = self._errors(model)
        """Also where other models were not scored."""
        self.plain = next(
            (m for m in results.candidates if results.plans[m].kind == "constant-velocity"), model
        )

    def reason(self) -> str:
        results, count = self.results, len(self.results.judged)
        where = self.worst + f", the worst of {count} test domains," * (count > 1)
        error, models = self._length(self.own[self.worst]), len(results.candidates)
        text = f"Its {results.scorer.describe(results.best_of)} in {where} is {error}"
        if models == 1:
            return f"{text}. There is no other model to compare it with."
        text += f", the lowest {'worst case ' * (count > 1)}of {models} models."
        if self.plain != self.model:
            plain = self._length(self._errors(self.plain)[self.worst])
            text += f" Constant velocity has {plain} there."
        return text

    def lead(self, rival: str) -> str:
        ours, theirs = (
            self.results.by_seed(model, self.results.worst_domain(model)).tolist()
            for model in (self.model, rival)
        )
        lead = float(np.mean(theirs) - np.mean(ours))
        if not math.isfinite(lead):
            return f"No other model has a finite error in every domain, not even {rival}."
        share = lead / max(float(np.mean(theirs)), 1e-300)
        text = f"It is {self._length(lead)} ({share:.1%}) ahead of {rival}."
        if (other := self.results.worst_domain(rival)) != self.worst:
            text = (
                f"Its worst case ({self.worst}) is {self._length(lead)} ({share:.1%}) ahead of the "
                f"worst case of {rival} ({other})."
            )
        if (interval := lead_interval(ours, theirs)) is None:
            return f"{text} One seed cannot tell that from noise: run again with seeds=3."
        span = f"95% interval: {interval[0]:z.3g} to {interval[1]:z.3g}"
        if interval[0] > 0:
            return f"{text} That exceeds the noise between seeds ({span})."
        return f"{text} That is within the noise between seeds ({span}), so either may be better."

    def breaks(self) -> Iterator[str]:
        own, plain = self.own, self._errors(self.plain)
        what = self._usual_error(self.model)[1]
        grown, lost = (
            self._growth(self.model, own),
            [d for d in own if own[d] > plain.get(d, math.inf)],
        )
        if grown:
            yield f"Compared with {what}, its error grows in {_some(grown)}."
        if failed := [domain for domain in own if own[domain] == math.inf]:
            yield f"It has no finite error in {_some(failed)}."
        if lost:
            yield f"It is worse than constant velocity in {_some(lost)}."
        if not (grown or lost or failed) and what:
            nowhere = "Nowhere that was tested"
            if untested := [domain for domain in self.results.fair if domain not in own]:
                nowhere = f"Not in {_some(list(own))}, but it was not scored in {_some(untested)}"
            yield f"{nowhere}. Compared with {what}, it stays under {BREAKS_FROM}×."
        if own.keys() <= self.results.ends:
            yield "But the test is only a later time of the training data, and no other place."
        for rival in self.results.candidates:
            theirs = self._errors(rival)
            ahead = [
                d for d in own if theirs.get(d, math.inf) < (1 - BEATEN_BY) * own[d] < math.inf
            ]
            if ahead and rival != self.plain:
                gain = max(1 - theirs[domain] / own[domain] for domain in ahead)
                worst = self.results.worst_domain(rival)
                yield (
                    f"{rival} is up to {gain:.0%} better in {_some(ahead)}, but has "
                    f"{self._length(theirs[worst])} in {worst}, where {self.model} has "
                    f"{self._length(own[worst])}."
                )

    def omissions(self) -> Iterator[str]:
        """Tell of the domains that only some models were scored in."""
        results = self.results
        if not (partial := [d for d in results.fair if d not in results.judged]):
            return
        yield f"Not every model was scored in {_some(partial)}, so the ranking leaves that out."
        for model in results.candidates:
            errors = {d: e for d, e in self._errors(model).items() if d in partial}
            if model != self.model and (grown := self._growth(model, errors)):
                what = self._usual_error(model)[1]
                yield f"Compared with {what}, the error of {model} grows in {_some(grown)}."

    def single(self) -> str:
        """The best of K flatters a model against one that makes a single guess."""
        scorer = self.results.scorer
        ours = self.results.by_seed(self.model, self.worst, scorer.using(Sampler.SINGLE)).mean()
        only_one = scorer.sampler.count(self.results.best_of) == 1
        if self.plain == self.model or only_one or not math.isfinite(ours):
            return ""
        return (
            f"The {scorer.metric.label} of its single best guess is {self._length(ours)} in "
            f"{self.worst}, where "
            f"constant velocity has {self._length(self._errors(self.plain)[self.worst])}."
        )

    def inputs(self) -> str:
        uses = sorted(channel_use(self.results.probes, self.model).items())
        groups = {
            verb: [name for name, (leans, *_) in uses if leans == (verb == "leans")]
            for verb in ("does not lean", "leans")
        }
        return " ".join(f"It {verb} on {_some(names)}." for verb, names in groups.items() if names)

    def repairs(self) -> Iterator[str]:
        """If the model has not been adapted, tell of the first that has."""
        table = self.results.adaptation
        table = table[(table.method == "default") & (table.metric == str(self.results.scorer))]
        stale = {
            name
            for run in (part.run for part in self.results.parts)
            for name in run.added
            if latest_adapted(run, original_of(run, name)) != name
        }
        table = table[np.isfinite(table.value) & ~table.domain.isin(stale)]
        adapted = list(table.model)
        model = self.model if self.model in adapted or not adapted else adapted[0]
        for domain, rows in list(table[table.model == model].groupby("domain", sort=False))[
            :MOST_NAMED
        ]:
            # Only the seeds that have both scores are compared.
            curve = rows.pivot(index="seed", columns="shots", values="value")
            if (
                len(curve.columns) > 1
                and 0 in curve
                and len(ends := curve.iloc[:, [0, -1]].dropna())
            ):
                before, after = map(self._length, ends.mean())
                scenes = f"{curve.columns[-1]} scenes of {domain}"
                yield f"Adapting on {scenes} takes {model} from {before} to {after}."
                if Domain.named(str(domain).removesuffix(OLD)).leaking_channels:
                    yield "That channel leaks the future, so the gain is no real accuracy."

    def _growth(self, model: str, errors: dict[str, float]) -> list[str]:
        """Name the domains where a model breaks, each with its factor, the largest first."""
        usual = max(self._usual_error(model)[0], 1e-300)
        grown = (d for d in errors if BREAKS_FROM * usual < errors[d] < math.inf)
        return [f"{d} ({errors[d] / usual:.1f}×)" for d in sorted(grown, key=lambda d: -errors[d])]

    def _usual_error(self, model: str) -> tuple[float, str]:
        curves, errors = self.results.curves, self._errors(model)
        scores = curves[(curves.model == model) & (curves.metric == "score")]
        # An old run's validation was on old scenes, so it is no measure for new ones.
        alike = not self.results.has_old_scores or self.worst.endswith(OLD)
        if len(scores) and alike and not self.results.holdouts:
            return float(scores.groupby("seed").value.min().mean()), "validation"
        best = min(errors, key=errors.__getitem__)
        return errors[best], best * (len(errors) > 1)

    def _errors(self, model: str) -> dict[str, float]:
        scored = self.results.errors[model]
        return {d: _finite(scored[d].mean) for d in self.results.fair if d in scored}

    def _length(self, value: float) -> str:
        if not math.isfinite(value):
            return "no finite error"
        unit = f" {self.results.unit}" * self.results.scorer.metric.is_length
        return f"{value:#.3g}".rstrip(".") + unit


def _finite(value: float) -> float:
    return math.inf if math.isnan(value) else value


def _some(names: Sequence[str]) -> str:
    """Name a few.

    >>> _some("ab"), _some("abcdef")
    ('a and b', 'a, b, c and 3 more')
    """
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
