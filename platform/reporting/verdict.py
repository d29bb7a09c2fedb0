"""Which model to use, whether its lead is real, and where it breaks, in plain sentences."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from shiftlab.dashboard.summary import LEANS_FROM
from shiftlab.envs.shifts import CHANNELS
from shiftlab.reporting.evidence import Evidence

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


def verdict_on(evidence: Evidence) -> Verdict:
    """The best model is the one with the least error in its own worst domain."""
    if not (evidence.candidates and evidence.judged):
        return Verdict(None, "No verdict: no test domain has fair results of every model.", [])

    def worst(model: str) -> float:
        return _finite(evidence.errors[model][evidence.worst_domain(model)].mean)

    best, *others = sorted(evidence.candidates, key=worst)
    if worst(best) == math.inf:
        return Verdict(None, "No verdict: no model has a finite error in every domain.", [])
    case = _Case(evidence, best)
    # Another run may hold the very same model.
    rival = next((m for m in others if evidence.errors[m] != evidence.errors[best]), None)
    points = {
        "Why": case.reason(),
        "Its lead": case.lead(rival) if rival else "",
        "Where it breaks": " ".join(case.breaks()),
        "One forecast": case.single(),
        "Its inputs": case.inputs(),
        "Repair": " ".join(case.repairs()),
    }
    return Verdict(best, f"Use {best}.", [(topic, text) for topic, text in points.items() if text])


def lead_interval(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float] | None:
    """Return Welch's 95% interval for how far `theirs` lie above `ours`. One seed gives none."""
    if min(len(ours), len(theirs)) < 2:
        return None
    shares = [(float(np.var(each, ddof=1)) / len(each), len(each) - 1) for each in (ours, theirs)]
    lead, variance = float(np.mean(theirs) - np.mean(ours)), sum(share for share, _ in shares)
    if variance < 1e-100:
        return lead, lead
    freedom = variance**2 / sum(share**2 / count for share, count in shares)
    reach = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return lead - reach, lead + reach


class _Case:
    """What speaks for and against one model."""

    def __init__(self, evidence: Evidence, model: str) -> None:
        self.evidence, self.model, self.worst = evidence, model, evidence.worst_domain(model)
        self.own = self._errors(model)
        self.plain = next(
            (m for m in evidence.candidates if m.endswith("constant-velocity")), model
        )

    def reason(self) -> str:
        evidence, count = self.evidence, len(self.own)
        where = self.worst if count == 1 else f"the worst of {count} test domains"
        error = self._length(self.own[self.worst])
        text = f"Its joint best-of-{evidence.best_of} ADE in {where} is {error}"
        if len(evidence.candidates) == 1:
            return f"{text}. There is no other model to compare it with."
        text += f", the lowest of {len(evidence.candidates)} models."
        if self.plain != self.model:
            text += (
                f" Constant velocity has {self._length(max(self._errors(self.plain).values()))}."
            )
        return text

    def lead(self, rival: str) -> str:
        ours, theirs = (
            self.evidence.by_seed(model, self.evidence.worst_domain(model)).tolist()
            for model in (self.model, rival)
        )
        lead = float(np.mean(theirs) - np.mean(ours))
        if not math.isfinite(lead):
            return f"No other model has a finite error in every domain, not even {rival}."
        share = lead / max(float(np.mean(theirs)), 1e-300)
        text = f"It is {self._length(lead)} ({share:.1%}) ahead of {rival}."
        if (interval := lead_interval(ours, theirs)) is None:
            return f"{text} One seed cannot tell that from noise: run again with seeds=3."
        span = f"95% interval: {interval[0]:z.3g} to {interval[1]:z.3g}"
        if interval[0] > 0:
            return f"{text} That exceeds the noise between seeds ({span})."
        return f"{text} That is within the noise between seeds ({span}), so either may be better."

    def breaks(self) -> Iterator[str]:
        own, plain = self.own, self._errors(self.plain)
        usual, what = self._usual_error()
        grown = sorted((d for d in own if own[d] > BREAKS_FROM * usual), key=lambda d: -own[d])
        lost = [domain for domain in own if own[domain] > plain[domain]]
        if grown:
            cases = [f"{domain} ({own[domain] / max(usual, 1e-300):.1f}×)" for domain in grown]
            yield f"Compared with {what}, its error grows in {_some(cases)}."
        if lost:
            yield f"It is worse than constant velocity in {_some(lost)}."
        if not (grown or lost) and what:
            yield f"Nowhere that was tested. Compared with {what}, it stays under {BREAKS_FROM}×."
        if own.keys() <= self.evidence.ends:
            yield "But the test is only a later time of the training data, and no other place."
        for rival in self.evidence.candidates:
            theirs = self._errors(rival)
            ahead = [domain for domain in own if theirs[domain] < (1 - BEATEN_BY) * own[domain]]
            if ahead and rival != self.plain:
                gain = max(1 - theirs[domain] / own[domain] for domain in ahead)
                worst = self.evidence.worst_domain(rival)
                yield (
                    f"{rival} is up to {gain:.0%} better in {_some(ahead)}, but has "
                    f"{self._length(theirs[worst])} in {worst}."
                )

    def single(self) -> str:
        """The best of K flatters a model against one that makes a single guess."""
        if self.plain == self.model or self.evidence.best_of == 1:
            return ""
        ours = self.evidence.by_seed(self.model, self.worst, "joint_ade@1").mean()
        return (
            f"Its single best guess has an ADE of {self._length(ours)} in {self.worst}, where "
            f"constant velocity has {self._length(self._errors(self.plain)[self.worst])}."
        )

    def inputs(self) -> str:
        probes = self.evidence.probes
        probes = probes[(probes.model == self.model) & (probes.input == "channel")]
        rises = (
            probes[probes.metric.str.startswith("error_rise")]
            .groupby(["name", "metric"])
            .value.mean()
        )
        largest = rises.groupby(level="name").max()
        groups = largest.index.to_series().groupby(largest >= LEANS_FROM)
        return " ".join(
            f"It {'leans' if leans else 'does not lean'} on {_some(list(map(str, names)))}."
            for leans, names in groups
        )

    def repairs(self) -> Iterator[str]:
        """If the model has not been adapted, tell of the first that has."""
        table = self.evidence.adaptation.query("method == 'default' and metric == 'joint_ade'")
        adapted = list(table.model)
        model = self.model if self.model in adapted or not adapted else adapted[0]
        for domain, rows in list(table[table.model == model].groupby("domain", sort=False))[
            :MOST_NAMED
        ]:
            curve = rows.groupby("shots").value.mean()
            if len(curve) > 1 and curve.index[0] == 0:
                before, after = (self._length(curve.iloc[end]) for end in (0, -1))
                scenes = f"{curve.index[-1]} scenes of {domain}"
                yield f"Adapting on {scenes} takes {model} from {before} to {after}."
                if any(f"{channel}=" in str(domain) for channel in CHANNELS):
                    yield "That channel leaks the future, so the gain is no real accuracy."

    def _usual_error(self) -> tuple[float, str]:
        curves = self.evidence.curves
        scores = curves[(curves.model == self.model) & (curves.metric == "score")]
        if len(scores) and not self.evidence.parts[0].place:
            return float(scores.groupby("seed").value.min().mean()), "validation"
        best = min(self.own, key=self.own.__getitem__)
        return self.own[best], best * (len(self.own) > 1)

    def _errors(self, model: str) -> dict[str, float]:
        return {d: _finite(self.evidence.errors[model][d].mean) for d in self.evidence.judged}

    def _length(self, value: float) -> str:
        return f"{value:#.3g}".rstrip(".") + f" {self.evidence.unit}"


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
