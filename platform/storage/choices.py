"""`search.json`: the settings that each finished search chose, and the evidence for them."""

import json
import math
from dataclasses import asdict, dataclass

from shiftlab.config.models import ModelPlan
from shiftlab.config.search import Search
from shiftlab.storage import migrations
from shiftlab.storage.folder import read_json
from shiftlab.storage.run import Run

CHOICES = "search.json"


@dataclass(frozen=True)
class Comparison:
    """A trial against the defaults, in trainings of full length."""

    trial: int
    seeds: int
    gain: float
    """By what share of the defaults' score the trial's is lower."""
    margin: float
    """How large a gain noise can explain. With one seed, it has only the noise of the scenes."""


@dataclass(frozen=True)
class Choice:
    trial: int | None
    """The trial whose settings the final models have. None if all diverged or failed."""
    trials: int
    minutes: float | None = None
    """The budget of the search. A larger one continues it."""
    comparison: Comparison | None = None
    """None if no other trial reached the full length together with the defaults."""

    def stands(self, plan: ModelPlan, search: Search) -> bool:
        """Tell whether the budget is no larger than when the search ended."""
        within_time = (search.minutes or math.inf) <= (self.minutes or math.inf)
        return within_time and plan.budget <= self.trials


def read_choices(run: Run) -> dict[str, Choice]:
    """Return the choice of each search that has ended, by model."""
    stored = read_json(run.path / CHOICES) if (run.path / CHOICES).is_file() else {}
    choices = {}
    for name, values in (migrations.earlier_choices(run) | stored).items():
        comparison = values.get("comparison") and Comparison(**values["comparison"])
        choices[name] = Choice(**values | {"comparison": comparison})
    return choices


def write_choices(run: Run, choices: dict[str, Choice]) -> None:
    values = {name: asdict(choice) for name, choice in choices.items()}
    run.store.write(run.path / CHOICES, json.dumps(values, indent=2))
