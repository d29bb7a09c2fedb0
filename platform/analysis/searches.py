"""What a run's searches found: whether they beat the defaults, and which settings matter."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from shiftlab.analysis.importance import MIN_EFFECT, effects
from shiftlab.analysis.results import Results
from shiftlab.config.models import ModelPlan
from shiftlab.core.text import join_names
from shiftlab.storage.choices import Choice, read_choices
from shiftlab.storage.trials import Trial, TrialHistory, TrialLog, rank

TRIALS_PER_SETTING = 3
"""With fewer trials, a setting without a significant effect may still matter."""


@dataclass(frozen=True)
class SearchResult:
    model: str
    split: str
    """Describes the split, or is "" if the run has only one."""
    plan: ModelPlan
    history: TrialHistory
    choice: Choice | None
    """None while the search runs."""
    unit: str
    """The unit of the scores, or "" if they are not lengths."""

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.model, self.split]))

    @cached_property
    def chosen(self) -> Trial | None:
        number = self.choice and self.choice.trial
        return next((trial for trial in self.history.trials if trial.number == number), None)

    @property
    def keeps_defaults(self) -> bool:
        return self.chosen is not None and self.chosen.settings == self.plan.defaults

    @cached_property
    def divisor(self) -> int:
        """The length at which most trials were trained."""
        return max(self.history.rungs, key=lambda d: (len(self.history.rungs[d]), -d))

    @property
    def scored(self) -> list[tuple[Trial, float]]:
        """The trials of that length with their scores, best first."""
        return [(t, rank(t, self.divisor)[0]) for t in self.history.rungs[self.divisor]]

    @property
    def length(self) -> str:
        return f"1/{self.divisor} of the length" if self.divisor > 1 else "full length"

    @cached_property
    def effects(self) -> dict[str, float]:
        trials, scores = zip(*self.scored, strict=True)
        return effects(self.plan.space, [trial.settings for trial in trials], scores)

    def outcome(self) -> str:
        """Say whether the search beat the defaults."""
        if not (self.choice and self.chosen):
            return "It has not ended."
        found, (defaults, *others) = self.choice.comparison, self.history.trials
        if self.keeps_defaults:
            if not others:
                return "The defaults stay, as the budget allowed no other trial."
            if found and found.gain > 0:
                return (
                    f"The defaults stay. The best of {len(others)} other settings gained "
                    f"{found.gain:.1%}, and noise can explain {found.margin:.1%}."
                )
            return f"The defaults stay, as they were the best of {1 + len(others)} trials."
        name = f"Trial {self.chosen.number}"
        if found:
            noise = f"Noise can explain {found.margin:.1%}."
            return f"{name} beat the defaults by {found.gain:.1%}. {noise}"
        if defaults.has_failed:
            return f"{name} scored best, and the defaults {defaults.state}."
        return f"{name} scored best. Its lead was not tested against noise."

    def what_matters(self) -> str:
        scores = [score for _, score in self.scored]
        if self.effects:
            names = join_names([f"{key} ({size:.0%})" for key, size in self.effects.items()])
            return f"At {self.length}, {names} move{'s' * (len(self.effects) == 1)} the error."
        if len(scores) > 1 and scores[-1] - scores[0] < MIN_EFFECT * abs(scores[0]):
            return f"None of the searched settings matter: all trials are within {MIN_EFFECT:.0%}."
        if len(scores) >= max(10, TRIALS_PER_SETTING * len(self.plan.space)):
            return "None of the searched settings matter beyond the noise."
        return "There are too few trials to tell which settings matter."


def searches_of(results: Results) -> Iterator[SearchResult]:
    for split in results.splits:
        run, log = split.run, TrialLog(split.run.store)
        unit = results.unit * run.experiment.scorer.metric.is_length
        choices = read_choices(run)
        for name, plan in run.experiment.models.items():
            if (history := log.histories[name]).ranking:
                choice = choices.get(name)
                yield SearchResult(
                    split.prefix + name, split.description, plan, history, choice, unit
                )


def search_findings(results: Results) -> Iterator[str]:
    """Yield a line for each searched model. That of several splits counts their outcomes."""
    by_model: dict[str, list[SearchResult]] = {}
    for search in (each for each in searches_of(results) if each.chosen):
        by_model.setdefault(search.model, []).append(search)
    for model, searches in by_model.items():
        if len(searches) == 1:
            yield f"Search of {model}: {searches[0].outcome()} {searches[0].what_matters()}"
            continue
        kept = sum(each.keeps_defaults for each in searches)
        counts = Counter(key for each in searches for key in each.effects).most_common()
        names = join_names([f"{key} (in {count})" for key, count in counts]) or "none"
        yield (
            f"Search of {model}: The defaults stay in {kept} of {len(searches)} splits. "
            f"Settings that move the error beyond the noise: {names}."
        )
