"""The actor that Tune starts for a trial, and reuses for the next."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ray import tune

from shiftlab.execution.cluster.supplies import Supplies
from shiftlab.execution.jobs import Job


class Parcel:
    """A job in a trial's config, which Tune keeps to the end and repeats in every report."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __deepcopy__(self, memo: object) -> Parcel:
        return self

    def take(self) -> Job:
        """Return the job, and leave its checkpoint out of the parcel from here on."""
        job, self.job = self.job, replace(self.job, checkpoint=b"")
        return job


class Worker(tune.Trainable):
    """Each step is the next report of its job."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        supplies: Supplies = shared["supplies"]
        if supplies.request.workers == 1:
            self._work = supplies.workbench().work
        else:
            from shiftlab.execution.cluster.worker_group import WorkerGroup

            self._work = WorkerGroup(supplies).work
        self._events = self._work(config["parcel"].take())

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._events.close()
        self._events = self._work(new_config["parcel"].take())
        return True

    def step(self) -> dict[str, Any]:
        return {"event": next(self._events)}
