"""The tasks of `search.py`, and tables that record their trainings so that each is run once."""

import json
import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from shiftlab.config.experiment import Experiment
from shiftlab.config.rungs import shortened
from shiftlab.execution.jobs import Finished, Job
from shiftlab.execution.runner import JobRunner

HERE = Path(__file__).parent
CROWDS = {"source": "crowds", "scenes": 1000, "validate_on": 500}
TASKS = {
    "gcrl-crowds": (CROWDS, {"gcrl": {"steps": 900, "batch": 16}}),
    "example-eth": (
        {"source": "eth-ucy", "holdout": "eth", "replay": False, "validate_on": 500},
        {
            f"{HERE.parent}/examples/my_model.py:MyModel": {
                "steps": 2700,
                "batch": 8,
                "hidden": [8, 16, 32, 128],
                "noise": [1, 2, 8, 16],
                "lr": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
                "weight_decay": [0.0, 0.01, 0.1, 1.0],
            }
        },
    ),
    "gcrl-orca": (
        {"source": "orca", "train": ["radius=0.1", "radius=0.3", "radius=0.5"], "validate_on": 400},
        {"gcrl": {"steps": 900}},
    ),
    "untuned-crowds": (CROWDS, {f"{HERE}/search_model.py:Untuned": {"steps": 2700, "batch": 8}}),
}
"""The search was developed on the first two, and not on the others."""


class Table:
    """A task's trainings by settings, length and seed. One that is missing is run and saved."""

    def __init__(self, task, folder):
        data, models = TASKS[task]
        self.experiment = Experiment.load({"data": data, "models": models, "baselines": []})
        (self.plan,) = self.experiment.models.values()
        self.path = Path(folder, f"{task}.jsonl")
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.rows = dict(map(json.loads, lines))

    @cached_property
    def runner(self):
        return JobRunner(self.experiment.load_data(), self.experiment.source.best_of)

    def training(self, settings, divisor=1, seed=0):
        """Return the `score`, its `blocks` and the CPU `seconds`. A failure has no score."""
        key = json.dumps([sorted(settings.items()), divisor, seed])
        if key not in self.rows:
            self.rows[key] = self._train(settings, divisor, seed)
            with self.path.open("a") as file:
                print(json.dumps([key, self.rows[key]]), file=file)
        return self.rows[key]

    def _train(self, settings, divisor, seed):
        plan, runner = self.plan, self.runner
        values = shortened(asdict(plan.settings) | settings, divisor)
        job = Job(plan.name, seed, 0, plan.kind, values, plan.code, divisor=divisor)
        started = time.process_time()
        *validations, end = runner.run(job)
        row = {"seconds": time.process_time() - started, "score": None, "blocks": []}
        if isinstance(end, Finished):
            best = min(validations, key=lambda each: each.score)
            row |= {"score": best.score, "blocks": best.blocks}
        return row
