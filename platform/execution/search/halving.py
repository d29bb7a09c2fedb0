"""Successive halving over complete trainings, and then a test of its winner against the defaults.

All trials get a short training with a learning-rate schedule of its own. The best are trained
again at three times the length, and so on up to the full length. The defaults are trained at every
length. Each decision follows from the stored trials, so a resumed search goes on as it would have.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from shiftlab.config.models import ModelPlan
from shiftlab.config.search import Search
from shiftlab.execution.search.budget import Budget
from shiftlab.execution.search.comparison import compare
from shiftlab.execution.search.study import propose
from shiftlab.storage.choices import Choice, Comparison
from shiftlab.storage.trials import State, TrainingResult, Trial, TrialHistory

MIN_SEEDS, MAX_SEEDS = 2, 3
"""The seeds of the test against the defaults. Only a lead within the noise gets more than two."""


@dataclass(frozen=True)
class TrialTraining:
    """Train a trial's settings with a seed, for 1 / `divisor` of the full length."""

    trial: Trial
    divisor: int
    seed: int = 0


class Halving:
    """One model's search.

    Args:
        plan: The model, its search space and its number of trials.
        search: The sweep's search settings.
        history: The model's trials, which this updates.
        add_trial: Adds a trial to the history, given its settings and its first divisor.
        earlier: Settings that did well in earlier runs. They skip the shortest trainings.
        choice: What an earlier command chose. It stands unless the budget has risen.
    """

    def __init__(
        self,
        plan: ModelPlan,
        search: Search,
        history: TrialHistory,
        add_trial: Callable[[dict[str, Any], int], Trial],
        earlier: Sequence[dict[str, Any]] = (),
        choice: Choice | None = None,
    ) -> None:
        self.plan, self.history, self._add_trial = plan, history, add_trial
        self._earlier, self._seed = earlier, search.seed
        self.rungs = plan.rungs(search)
        self.budget = Budget(history, self.rungs, plan.budget, search.minutes)
        self.choice = choice if choice and choice.stands(plan, search) else None
        """Set when the search has ended."""
        unfinished = (t for t in history.trials if t.state == "running" and not t.trainings)
        self._queue = deque(TrialTraining(trial, trial.first_divisor) for trial in unfinished)
        self._running: dict[int, TrialTraining] = {}

    def next_training(self) -> TrialTraining | None:
        """Start the next training. There may be none until a running one ends."""
        self._advance()
        if not self._queue and self._admits_trial():
            trial = self._new_trial()
            self._queue.append(TrialTraining(trial, trial.first_divisor))
        if not self._queue:
            return None
        training = self._queue.popleft()
        self._running[training.trial.number] = training
        return training

    def ended(self, training: TrialTraining, outcome: TrainingResult | State) -> None:
        """Record a training's result, or the state that it failed with."""
        trial, is_short = training.trial, training.divisor > 1
        if isinstance(outcome, TrainingResult):
            self.history.add_result(trial, outcome)
            self.history.set_state(trial, "waiting" if is_short else "complete")
        elif is_short and trial is self.history.trials[0]:
            trial.first_divisor = 1  # the defaults may only lack a longer warm-up
            self.history.set_state(trial, "waiting")
        else:
            self.history.set_state(trial, outcome)
        del self._running[training.trial.number]
        self._advance()

    def may_choose(self, trial: Trial) -> bool:
        """Tell whether a trial has the defaults, or the best score so far."""
        return trial is self.history.trials[0] or trial is self.history.ranking[0]

    def waiting(self) -> Counter[int]:
        """Estimate by divisor how many trainings are yet to start."""
        if self.choice:
            return Counter()
        left = self.budget.trainings_left(self.budget.expected_trials())
        running = Counter(training.divisor for training in self._running.values())
        queued = Counter(training.divisor for training in self._queue)
        return (left - running) | queued or Counter([] if running else [1])  # until it has chosen

    def _new_trial(self) -> Trial:
        """Add the defaults, then the earlier runs' settings, then those that Optuna proposes."""
        history, divisors = self.history, self.rungs.divisors
        if not history.trials:
            return self._add_trial(self.plan.defaults, divisors[0])
        for settings in self._earlier:
            if not history.has_tried(settings):
                return self._add_trial(settings, divisors[-2:][0])
        return self._add_trial(propose(self.plan, history, self._seed), divisors[0])

    def _advance(self) -> None:
        """When all trainings so far have ended, plan the next ones or choose the settings."""
        if self.choice or self._running or self._queue or self._admits_trial():
            return
        self._queue.extend(self._promotions() or self._further_seeds())
        if not self._queue:
            self.choice = self._choose()

    def _promotions(self) -> list[TrialTraining]:
        """Return the missing trainings of the shortest length that lacks any."""
        rungs, defaults = self.history.rungs, self._defaults()
        counts = self.rungs.counts(len(self.history.trials))
        lengths = sorted({*counts, *(divisor for divisor in rungs if rungs[divisor])}, reverse=True)
        for shorter, longer in pairwise(lengths):
            ranking = rungs[shorter]
            if longer == 1 and defaults in ranking:  # only those ahead of the defaults go on
                ranking = ranking[: ranking.index(defaults)]
            best = [trial for trial in ranking if trial is not defaults][: counts.get(longer, 1)]
            promoted = [defaults, *best] if defaults else best
            if missing := [t for t in promoted if t.divisor >= longer and not t.result(longer)]:
                return [TrialTraining(trial, longer) for trial in missing]
        return []

    def _further_seeds(self) -> list[TrialTraining]:
        """Return the trainings that are missing to tell the winner's lead from noise."""
        defaults, ranking = self._defaults(), self.history.rungs[1]
        if not defaults or ranking[0] is defaults:
            return []
        found = compare(ranking[0], defaults)
        if found.seeds < MIN_SEEDS:
            goes_on = found.gain > found.margin
        else:
            goes_on = 0 < found.gain <= found.margin and found.seeds < MAX_SEEDS
        lacking = (trial for trial in (defaults, ranking[0]) if not trial.result(1, found.seeds))
        return [TrialTraining(trial, 1, found.seeds) for trial in lacking] if goes_on else []

    def _choose(self) -> Choice:
        defaults, ranking = self._defaults(), self.history.rungs[1]
        chosen, comparison = ranking[0].number if ranking else None, None
        if defaults:
            compared = [compare(trial, defaults) for trial in ranking if trial is not defaults]
            comparison = max(compared, key=lambda c: (_passes(c), c.seeds, c.gain), default=None)
            chosen = comparison.trial if comparison and _passes(comparison) else defaults.number
        return Choice(chosen, self.budget.trials, self.budget.minutes, comparison)

    def _defaults(self) -> Trial | None:
        """Return the first trial, which has the defaults, unless it has failed."""
        return None if self.history.trials[0].has_failed else self.history.trials[0]

    def _admits_trial(self) -> bool:
        return not self.choice and self.budget.admits_trial(len(self._running))


def _passes(comparison: Comparison) -> bool:
    return comparison.seeds >= MIN_SEEDS and comparison.gain > comparison.margin
