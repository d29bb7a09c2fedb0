"""What runs in Ray's worker processes: the actor of a Tune trial, and its Ray Train workers."""

from __future__ import annotations

import asyncio
import hashlib
import os
import traceback
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from threading import Thread
from typing import Any

import ray
from ray import train, tune

from shiftlab.core.errors import ShiftlabError
from shiftlab.core.gpus import Device
from shiftlab.envs.dataset import Dataset
from shiftlab.execution.cluster.ray_internals import is_process_failure, train_in_trial
from shiftlab.execution.cluster.resources import ResourceRequest
from shiftlab.execution.jobs import Failed
from shiftlab.execution.tasks import Task, TaskEvent, TaskRunner

JOB_PACKAGES = (
    "config core envs evaluation execution metrics models plugins storage training uncertainty"
)
Request = Task | None
"""To a worker group: a task to start, or None to continue the current one."""
Response = tuple[str, TaskEvent] | Exception
"""From a worker group: a task's name with its next event, or the error that ended the trainer."""


class WorkerSetupError(Exception):
    """A worker cannot be set up, and a retry would not help."""


@dataclass(frozen=True)
class WorkerConfig:
    request: ResourceRequest
    device: Device
    home: str | None
    """The user's home, if Ray was started with another."""
    digest: str | None
    """The driver's `code_digest`, if the workers may run another installation."""

    def make_runner(self, rank: int = 0) -> TaskRunner:
        node = ray.util.get_node_ip_address()
        if self.digest and self.digest != code_digest():
            raise WorkerSetupError(f"the node {node} has other Shiftlab code than this command")
        if self.home:
            os.environ["HOME"] = os.environ["USERPROFILE"] = self.home
        if self.device == "cpu":  # Ray shows every GPU to a worker that asked for none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        try:
            return TaskRunner(self.device, rank, self.request.workers)
        except ShiftlabError as error:
            raise WorkerSetupError(
                f"the node {node} gave it a GPU. {error}. Give the node a driver and a torch that "
                "match, or set device=cpu"
            ) from error


def code_digest() -> str:
    """Return a hash of the code that a job runs."""
    folders = (Path(str(files(f"shiftlab.{package}"))) for package in JOB_PACKAGES.split())
    paths = (path for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@dataclass(eq=False, repr=False)
class JobHandle:
    """A job in a trial's config, which Tune keeps to the end and repeats in every result."""

    task: Task
    dataset: ray.ObjectRef[Dataset] | None
    """A node's workers share its arrays. Ray frees it when no reference is left."""
    config: WorkerConfig

    def __deepcopy__(self, memo: object) -> JobHandle:
        return self

    def take(self) -> tuple[Task, Any]:
        """Return the task and its data's reference, and keep neither that nor the checkpoint."""
        taken = self.task, self.dataset
        self.task = replace(self.task, job=replace(self.task.job, checkpoint=b""))
        self.dataset = None
        return taken


class JobTrainable(tune.Trainable):
    """A trial's actor, which Tune reuses for the next trial that requests the same resources.

    Each step returns the job's next event.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        request: ResourceRequest = config["job"].config.request
        bundles = [request.per_worker] * request.workers
        # With several workers, the trial's own actor only forwards messages and needs no resources.
        return tune.PlacementGroupFactory(bundles if len(bundles) == 1 else [{}, *bundles])

    def setup(self, config: dict[str, Any]) -> None:
        shared: WorkerConfig = config["job"].config
        self._runner = shared.make_runner() if shared.request.workers == 1 else WorkerGroup(shared)
        self._events = self._run(*config["job"].take())

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._events.close()
        self._events = self._run(*new_config["job"].take())
        return True

    def step(self) -> dict[str, Any]:
        return {"event": next(self._events)}

    def _run(self, task: Task, dataset: ray.ObjectRef[Dataset]) -> Generator[TaskEvent]:
        if isinstance(self._runner, WorkerGroup):
            return self._runner.run(task, dataset)
        return self._runner.run(task, lambda: ray.get(dataset))


class WorkerGroup:
    """Ray Train workers that run one job after another together, like a single `TaskRunner`.

    Starting a trainer takes ten seconds, so it is kept for the next job. After each event the ranks
    wait for a request, so a trial can be stopped without killing them. If a process is lost, `run`
    raises, and Tune replaces the trial's actor.
    """

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._channel: Any = None

    def run(self, task: Task, dataset: ray.ObjectRef[Dataset]) -> Generator[TaskEvent]:
        if self._channel is None:
            self._start()
        ray.get(self._channel.offer.remote([dataset]))
        request: Request = task
        while True:
            response = ray.get(self._channel.call.remote(request))
            if isinstance(response, Exception):
                raise response
            name, event = response
            if name != str(task):
                raise ChildProcessError(f"A worker failed just as {name} was stopped: {event}")
            if _is_fatal(event):
                self._thread.join()
                self._channel = None
            yield event
            request = None

    def _start(self) -> None:
        self._channel = ray.remote(num_cpus=0)(_Channel).remote()
        group = ray.util.get_current_placement_group()
        self._thread = Thread(target=self._fit, args=(self._channel, group), daemon=True)
        self._thread.start()

    def _fit(self, channel: Any, group: Any) -> None:
        try:
            train_in_trial(partial(_serve, self._config, channel), self._config.request, group)
        except Exception as error:
            kind = ChildProcessError if is_process_failure(error) else WorkerSetupError
            channel.respond.remote(kind(traceback.format_exc()))


def _serve(config: WorkerConfig, channel: Any) -> None:
    """Run on every rank. Rank 0 receives the requests, broadcasts them and responds."""

    def fetch() -> Dataset:
        dataset: Dataset = ray.get(ray.get(channel.offered.remote())[0])
        return dataset

    rank = train.get_context().get_world_rank()
    runner, events, name = config.make_runner(rank), None, ""
    while True:
        request = ray.get(channel.receive.remote()) if rank == 0 else None
        request = runner.distributed.broadcast_object(request)
        if request:
            if events:
                events.close()
            events, name = runner.run(request, fetch), str(request)
        assert events
        event = next(events)
        if rank == 0 or _is_fatal(event):
            ray.get(channel.respond.remote((name, event)))
        if _is_fatal(event):
            raise RuntimeError(event)


def _is_fatal(event: TaskEvent) -> bool:
    """All ranks diverge together, but one may fail alone and leave the others in a collective."""
    return isinstance(event, Failed) and event.state == "failed"


class _Channel:
    """An actor that passes requests from the trial to the ranks, and their responses back."""

    def __init__(self) -> None:
        self._requests: asyncio.Queue[Request] = asyncio.Queue()
        self._responses: asyncio.Queue[Response] = asyncio.Queue()
        self._offered: list[ray.ObjectRef[Dataset]] = []

    async def offer(self, dataset: list[ray.ObjectRef[Dataset]]) -> None:
        """Hold a reference to the next task's data. It is in a list, or Ray would send the data."""
        self._offered = dataset

    async def offered(self) -> list[ray.ObjectRef[Dataset]]:
        return self._offered

    async def call(self, request: Request) -> Response:
        self._requests.put_nowait(request)
        return await self._responses.get()

    async def receive(self) -> Request:
        return await self._requests.get()

    async def respond(self, response: Response) -> None:
        self._responses.put_nowait(response)
