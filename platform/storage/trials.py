"""The stored trials of a search: one JSON file for each."""

import csv
import io
import json
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from shiftlab.storage.folder import read_json
from shiftlab.storage.migrations import trial_record
from shiftlab.storage.store import Store

State = Literal["running", "waiting", "complete", "pruned", "diverged", "failed"]


@dataclass(frozen=True)
class TrainingResult:
    """One complete training of a trial's settings, at its best validation."""

    divisor: int
    """It had 1 / `divisor` of the full length."""
    seed: int
    score: float
    seconds: float
    blocks: list[float]
    """See `Validation.blocks`."""


@dataclass
class Trial:
    """One choice of settings, and all its trainings."""

    number: int
    model: str
    settings: dict[str, Any]
    """The searched settings only."""
    state: State = "running"
    curve: list[float] = field(default_factory=list)
    """The score at each validation of its longest training with seed 0."""
    losses: list[float] = field(default_factory=list)
    """The mean training loss before each of them."""
    seconds: float = 0.0
    """Summed over its trainings."""
    cause: str = ""
    """Why it diverged or failed."""
    first_divisor: int = 1
    """The length of the shortest training that it needs."""
    trainings: list[TrainingResult] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return self.state in ("diverged", "failed")

    @property
    def score(self) -> float | None:
        """The best validation score of `curve`. None for a trial that diverged or failed."""
        return None if self.has_failed else min(self.curve, default=None)

    @property
    def divisor(self) -> int:
        """The length of its longest training."""
        return min([self.first_divisor, *(each.divisor for each in self.trainings)])

    def result(self, divisor: int, seed: int = 0) -> TrainingResult | None:
        return next((t for t in self.trainings if (t.divisor, t.seed) == (divisor, seed)), None)

    def full_trainings(self) -> list[TrainingResult]:
        return [each for each in self.trainings if each.divisor == 1]


class TrialHistory:
    """One model's trials. Counts and rankings are updated as trainings end, to avoid scans."""

    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.states: Counter[State] = Counter()
        self.rungs: defaultdict[int, list[Trial]] = defaultdict(list)
        """By divisor, the trials with a training of that length, best first. None has failed."""
        self.trainings: Counter[int] = Counter()
        self.seconds: defaultdict[int, float] = defaultdict(float)
        """By divisor, the number of trainings that have succeeded, and their time."""
        self._tried: set[frozenset[tuple[str, Any]]] = set()

    @property
    def ranking(self) -> list[Trial]:
        """The trials at the greatest length so far, best first."""
        return self.rungs[min((d for d, trials in self.rungs.items() if trials), default=1)]

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    def has_tried(self, settings: dict[str, Any]) -> bool:
        return frozenset(settings.items()) in self._tried

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._tried.add(frozenset(trial.settings.items()))
        self.states[trial.state] += 1
        for result in trial.trainings:
            self._index(trial, result)

    def add_result(self, trial: Trial, result: TrainingResult) -> None:
        trial.trainings.append(result)
        self._index(trial, result)

    def set_state(self, trial: Trial, state: State) -> None:
        self.states += Counter({state: 1})
        self.states -= Counter({trial.state: 1})
        trial.state = state
        for divisor in {each.divisor for each in trial.trainings} if trial.has_failed else ():
            rung = self.rungs[divisor]
            del rung[bisect_left(rung, rank(trial, divisor), key=lambda t: rank(t, divisor))]

    def _index(self, trial: Trial, result: TrainingResult) -> None:
        self.trainings[result.divisor] += 1
        self.seconds[result.divisor] += result.seconds
        if result.seed == 0 and not trial.has_failed:
            insort(self.rungs[result.divisor], trial, key=lambda t: rank(t, result.divisor))


def rank(trial: Trial, divisor: int) -> tuple[float, int]:
    """Return the sort key of a trial among those of one length: its score, then its number."""
    result = trial.result(divisor)
    assert result
    return result.score, trial.number


class TrialLog:
    """All trials of a run, in `trials/`, and their summary in `trials.csv`."""

    COLUMNS = ("trial", "model", "state", "score", "seconds", "length")

    def __init__(self, store: Store) -> None:
        self._store = store
        stored = map(_read, map(read_json, (store.path / "trials").glob("[0-9]*.json")))
        self.trials = sorted(stored, key=lambda trial: trial.number)
        self.histories: defaultdict[str, TrialHistory] = defaultdict(TrialHistory)
        self.failures: list[Trial] = []
        self._columns: list[str] = []
        self._lines: dict[int, str] = {}
        for trial in self.trials:
            self.histories[trial.model].add(trial)
            self._index(trial)

    def __getitem__(self, number: int) -> Trial:
        return self.trials[bisect_left(self.trials, number, key=lambda trial: trial.number)]

    def add(self, model: str, settings: dict[str, Any], first_divisor: int) -> Trial:
        number = self.trials[-1].number + 1 if self.trials else 0
        self.trials.append(trial := Trial(number, model, settings, first_divisor=first_divisor))
        self.histories[model].add(trial)
        return trial

    def save(self, trials: Iterable[Trial]) -> None:
        """Store trials, as is done when each of their trainings starts and when it ends."""
        for trial in trials:
            path = self._store.path / "trials" / f"{trial.number:04d}.json"
            self._store.write(path, json.dumps(asdict(trial)))
            self._index(trial)
        header = _csv_line([*self.COLUMNS, *self._columns])
        self._store.write(self._store.path / "trials.csv", header + "".join(self._lines.values()))

    def _index(self, trial: Trial) -> None:
        if trial.cause:
            self.failures.append(trial)
        new = [name for name in trial.settings if name not in self._columns]
        self._columns += new
        for t in self.trials if new else [trial]:
            cells = [t.number, t.model, t.state, t.score, round(t.seconds, 2)]
            length = round(1 / t.divisor, 3) if t.trainings else None
            self._lines[t.number] = _csv_line([*cells, length, *map(t.settings.get, self._columns)])


def _read(stored: dict[str, Any]) -> Trial:
    values = dict(trial_record(stored))
    values["trainings"] = [TrainingResult(**each) for each in values["trainings"]]
    return Trial(**values)


def _csv_line(cells: list[Any]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()
