"""The stored trials of a search: one JSON file for each."""

import csv
import io
import json
from bisect import insort
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from shiftlab.storage.folder import read_json
from shiftlab.storage.store import Store

State = Literal["running", "complete", "pruned", "diverged", "failed"]


@dataclass
class Trial:
    number: int
    model: str
    settings: dict[str, Any]
    """The searched settings only."""
    state: State = "running"
    curve: list[float] = field(default_factory=list)
    """The score at each validation."""
    losses: list[float] = field(default_factory=list)
    """The mean training loss before each validation."""
    seconds: float = 0.0
    cause: str = ""
    """Why it diverged or failed."""

    @property
    def score(self) -> float | None:
        """The best validation score so far. None for a trial that diverged or failed."""
        return None if self.state in ("diverged", "failed") else min(self.curve, default=None)


class TrialHistory:
    """One model's trials. Counts and the ranking are updated as trials end, to avoid scans."""

    def __init__(self) -> None:
        self.started = 0
        self.ended: list[Trial] = []
        self.states: Counter[State] = Counter()
        self.ranking: list[Trial] = []
        """The complete trials, best first."""

    @property
    def best_trial(self) -> Trial | None:
        return self.ranking[0] if self.ranking else None

    def end(self, trial: Trial) -> None:
        self.ended.append(trial)
        self.states[trial.state] += 1
        if trial.state == "complete":
            insort(self.ranking, trial, key=rank)


def rank(trial: Trial) -> tuple[float, int]:
    """Return the sort key of a complete trial: its best score, then its number."""
    return min(trial.curve), trial.number


class TrialLog:
    """All trials of a run, in `trials/`, and their summary in `trials.csv`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        stored = (Trial(**read_json(path)) for path in (store.path / "trials").glob("[0-9]*.json"))
        self.trials = sorted(stored, key=lambda trial: trial.number)
        self.histories: defaultdict[str, TrialHistory] = defaultdict(TrialHistory)
        self.failures: list[Trial] = []
        self._columns: list[str] = []
        self._lines: dict[int, str] = {}
        for trial in self.trials:
            self.histories[trial.model].started += 1
            self._index(trial)

    def add(self, model: str) -> Trial:
        self.histories[model].started += 1
        self.trials.append(Trial(self.trials[-1].number + 1 if self.trials else 0, model, {}))
        return self.trials[-1]

    def save(self, trial: Trial) -> None:
        """Store a trial: once when it has its settings, and once when it has ended."""
        path = self._store.path / "trials" / f"{trial.number:04d}.json"
        self._store.write(path, json.dumps(asdict(trial)))
        self._index(trial)
        self.write_table()

    def write_table(self) -> None:
        header = _csv_line(["trial", "model", "state", "score", "seconds", *self._columns])
        self._store.write(self._store.path / "trials.csv", header + "".join(self._lines.values()))

    def _index(self, trial: Trial) -> None:
        if trial.state != "running":
            self.histories[trial.model].end(trial)
        if trial.cause:
            self.failures.append(trial)
        new = [name for name in trial.settings if name not in self._columns]
        self._columns += new
        for t in self.trials if new else [trial]:
            cells = [t.number, t.model, t.state, t.score, round(t.seconds, 2)]
            self._lines[t.number] = _csv_line([*cells, *map(t.settings.get, self._columns)])


def _csv_line(cells: list[Any]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()
