"""How many trials a search can afford."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

from shiftlab.config.rungs import Rungs
from shiftlab.storage.trials import TrialHistory

SECONDS_BETWEEN_JOBS = 0.1
"""What it takes to hand out a training and to store its result."""


@dataclass
class Budget:
    """At most `trials`, and with `minutes` only as many as the measured speed allows."""

    history: TrialHistory
    rungs: Rungs
    trials: int
    minutes: float | None
    cores: float = 1.0
    """How many of the search's trainings run at a time on average."""

    def expected_trials(self) -> int:
        """Return the number of trials with which the search would end, as far as is known now."""
        if not self.minutes:
            return self.trials
        if not self.history.trainings:
            return min(self.trials, self.rungs.default_trials)
        started = len(self.history.trials)
        counts, seconds = range(started + 1, self.trials + 1), 60 * self.minutes * self.cores
        return started + bisect_right(counts, seconds, key=self._seconds_for)

    def admits_trial(self, running: int) -> bool:
        """With a time limit, only the first trials start before any has shown the speed."""
        waits = self.minutes and not self.history.trainings and running >= self.cores
        return not waits and len(self.history.trials) < self.expected_trials()

    def trainings_left(self, trials: int) -> Counter[int]:
        """Count by divisor the trainings that a search of this many trials has yet to finish."""
        return self.rungs.trainings(trials) - self.history.trainings

    def _seconds_for(self, trials: int) -> float:
        """Estimate what a search of this many trials adds to the time of the final trainings.

        It leaves out the second seeds of the winner and the defaults, as the final models save
        two trainings in turn.
        """
        history, left = self.history, self.trainings_left(trials)
        each = {d: history.seconds[d] / count for d, count in history.trainings.items()}
        full = each[min(each)] * min(each)
        planned = sum(count * each.get(divisor, full / divisor) for divisor, count in left.items())
        jobs = history.trainings.total() + left.total()
        return history.total_seconds + planned + jobs * SECONDS_BETWEEN_JOBS
