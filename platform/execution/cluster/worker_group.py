"""Several Ray Train workers that do one job after another, as a single workbench would.

Starting a trainer takes ten seconds, so it is kept for the next job. Its workers report through a
mailbox and wait there for the next order, which is how a trial is stopped without killing them.
"""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Generator
from functools import partial
from threading import Thread
from typing import Any

import ray
import ray.train
from ray.util.placement_group import PlacementGroup

from shiftlab.execution.cluster.supplies import CannotStart, Supplies
from shiftlab.execution.cluster.trainer import lost_a_process, train_in_trial
from shiftlab.execution.jobs import Event, Failed, Job

GO_ON = "go on"
Report = tuple[str, Event] | Exception
"""A job's name with its next event, or what has ended the trainer."""


class WorkerGroup:
    """Lives in a Tune trial's actor. It raises if a process is lost, and Tune then replaces it."""

    def __init__(self, supplies: Supplies) -> None:
        self._supplies = supplies
        self._mailbox: Any = None

    def work(self, job: Job) -> Generator[Event, None, None]:
        if self._mailbox is None:
            self._start()
        order: Job | str = job
        while True:
            report = ray.get(self._mailbox.exchange.remote(order))
            if isinstance(report, Exception):
                raise report
            about, event = report
            if about != str(job):
                raise ChildProcessError(f"A worker failed just as {about} was stopped: {event}")
            if _ends_the_crew(event):
                self._trainer.join()
                self._mailbox = None
            yield event
            order = GO_ON

    def _start(self) -> None:
        self._mailbox = ray.remote(num_cpus=0)(_Mailbox).remote()
        group = ray.util.get_current_placement_group()
        self._trainer = Thread(target=self._train, args=(self._mailbox, group), daemon=True)
        self._trainer.start()

    def _train(self, mailbox: Any, group: PlacementGroup) -> None:
        try:
            train_in_trial(partial(_serve, self._supplies, mailbox), self._supplies.request, group)
        except Exception as error:
            kind = ChildProcessError if lost_a_process(error) else CannotStart
            mailbox.post.remote(kind(traceback.format_exc()))


def _serve(supplies: Supplies, mailbox: Any) -> None:
    """What each worker runs. The first takes the orders and gives the reports."""
    bench = supplies.workbench(ray.train.get_context().get_world_rank())
    distributed, events, about = bench.distributed, None, ""
    while True:
        order = distributed.broadcast_object(
            ray.get(mailbox.order.remote()) if distributed.rank == 0 else None
        )
        if isinstance(order, Job):
            if events:
                events.close()
            events, about = bench.work(order), str(order)
        assert events
        event = next(events)
        if distributed.rank == 0 or _ends_the_crew(event):
            ray.get(mailbox.post.remote((about, event)))
        if _ends_the_crew(event):
            raise RuntimeError(event)


def _ends_the_crew(event: Event) -> bool:
    """All members diverge together. But one may fail alone, and leave the others waiting."""
    return isinstance(event, Failed) and event.state == "failed"


class _Mailbox:
    def __init__(self) -> None:
        self._orders: asyncio.Queue[Job | str] = asyncio.Queue()
        self._reports: asyncio.Queue[Report] = asyncio.Queue()

    async def exchange(self, order: Job | str) -> Report:
        self._orders.put_nowait(order)
        return await self._reports.get()

    async def order(self) -> Job | str:
        return await self._orders.get()

    async def post(self, report: Report) -> None:
        self._reports.put_nowait(report)
