"""The durable record of a search: one small file for each trial."""

from __future__ import annotations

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
    """The validation score at each check."""
    losses: list[float] = field(default_factory=list)
    """The training loss before each check."""
    seconds: float = 0.0
    cause: str = ""
    """Why it diverged or failed."""

    @property
    def score(self) -> float | None:
        """The best validation score so far. A trial that broke down has none."""
        return None if self.state in ("diverged", "failed") else min(self.curve, default=None)


class TrialHistory:
    """One model's trials, tallied as they end, so that no question has to scan them."""

    def __init__(self) -> None:
        self.started = 0
        self.ended: list[Trial] = []
        self.states: Counter[State] = Counter()
        self.ranking: list[Trial] = []
        """The complete ones, best first."""

    @property
    def winner(self) -> Trial | None:
        return self.ranking[0] if self.ranking else None

    def end(self, trial: Trial) -> None:
        self.ended.append(trial)
        self.states[trial.state] += 1
        if trial.state == "complete":
            insort(self.ranking, trial, key=rank)


def rank(trial: Trial) -> tuple[float, int]:
    """Order complete trials. Of two with one score, the earlier wins."""
    return min(trial.curve), trial.number


class TrialLog:
    """All trials of a run, in `trials/`, with `trials.csv` kept current beside it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        stored = (Trial(**read_json(path)) for path in (store.path / "trials").glob("[0-9]*.json"))
        self.trials = sorted(stored, key=lambda trial: trial.number)
        self.histories: defaultdict[str, TrialHistory] = defaultdict(TrialHistory)
        self.broken: list[Trial] = []
        self._names: list[str] = []
        self._lines: dict[int, str] = {}
        for trial in self.trials:
            self.histories[trial.model].started += 1
            self._enter(trial)

    def add(self, model: str) -> Trial:
        self.histories[model].started += 1
        self.trials.append(Trial(self.trials[-1].number + 1 if self.trials else 0, model, {}))
        return self.trials[-1]

    def save(self, trial: Trial) -> None:
        """Store a trial: once when it has its settings, and once when it has ended."""
        path = self._store.path / "trials" / f"{trial.number:04d}.json"
        self._store.write(path, json.dumps(asdict(trial)))
        self._enter(trial)
        self.write_table()

    def write_table(self) -> None:
        header = _line(["trial", "model", "state", "score", "seconds", *self._names])
        self._store.write(self._store.path / "trials.csv", header + "".join(self._lines.values()))

    def _enter(self, trial: Trial) -> None:
        if trial.state != "running":
            self.histories[trial.model].end(trial)
        if trial.cause:
            self.broken.append(trial)
        new = [name for name in trial.settings if name not in self._names]
        self._names += new
        for t in self.trials if new else [trial]:
            cells = [t.number, t.model, t.state, t.score, round(t.seconds, 2)]
            self._lines[t.number] = _line([*cells, *map(t.settings.get, self._names)])


def _line(cells: list[Any]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()
