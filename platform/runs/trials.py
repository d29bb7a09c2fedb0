"""The durable record of a search: one small file for each trial."""

from __future__ import annotations

import csv
import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from shiftlab.runs.files import write
from shiftlab.runs.folder import read_json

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


class TrialLog:
    """All trials of a run, in `trials/`, with `trials.csv` kept current beside it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        stored = (Trial(**read_json(path)) for path in (folder / "trials").glob("[0-9]*.json"))
        self.trials = sorted(stored, key=lambda trial: trial.number)

    def add(self, model: str) -> Trial:
        self.trials.append(Trial(self.trials[-1].number + 1 if self.trials else 0, model, {}))
        return self.trials[-1]

    def save(self, trial: Trial) -> None:
        write(self._folder / "trials" / f"{trial.number:04d}.json", json.dumps(asdict(trial)))
        self.write_table()

    def write_table(self) -> None:
        names = list(dict.fromkeys(name for trial in self.trials for name in trial.settings))
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["trial", "model", "state", "score", "seconds", *names])
        table.writerows(
            [t.number, t.model, t.state, t.score, round(t.seconds, 2), *map(t.settings.get, names)]
            for t in self.trials
        )
        write(self._folder / "trials.csv", text.getvalue())
