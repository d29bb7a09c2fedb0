"""Measure what decides whether more workers pay, and estimate it for up to 64 GPUs.

A step is taken to cost `fixed + work / workers + exchange`. The first two are measured on a core.
A GPU is assumed to leave the fixed part, which is the host's, and to speed up the work.
"""

import math
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch.distributed as dist

from shiftlab.config.experiment import Experiment
from shiftlab.core.devices import repeatable
from shiftlab.core.distributed import DistributedContext
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.forecaster import Shape
from shiftlab.training.trainer import Trainer

CASES = (("ood", "gcrl", ()), ("ood", "grin", ()), ("charged", "grin", ("data.scenes=2000",)))
GPU_SPEED_UP = 50
BYTES_PER_SECOND, SECONDS_PER_HOP = 10e9 / 8, 100e-6


def step(case, batch, rank=0, size=1, store=None):
    """Return the seconds of a step, and the bytes of its gradient."""
    sweep, kind, overrides = case
    domains = list(Experiment.load(sweep, overrides).source.load().train.values())
    if size > 1:
        dist.init_process_group("gloo", store, rank=rank, world_size=size)
    with repeatable():
        settings = {"batch": batch, "steps": 4 * max(5, min(50, 1600 // batch))}
        model, scenes = MODELS[kind].build(settings, Shape.of(domains)), Batch.of(domains)
        model.prepare(scenes)
        trainer = Trainer(model, scenes, model.settings, distributed=DistributedContext(rank, size))
        first, *_, last = (time.perf_counter() for _ in trainer.run(4))
    if size > 1:
        dist.destroy_process_group()
    return (last - first) / (0.75 * settings["steps"]), sum(p.nbytes for p in model.parameters())


def gpu_step(fixed, work, gradient, workers):
    ring = 2 * (workers - 1) / workers * gradient / BYTES_PER_SECOND
    return fixed + work / GPU_SPEED_UP / workers + ring + 2 * math.log2(workers) * SECONDS_PER_HOP


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for case in CASES:
            (one, gradient), (many, _) = step(case, 4), step(case, 256)
            work = (many - one) / 252
            fixed = one - 4 * work
            print(f"{case[1]} on {case[0]}: {gradient / 1e6:.2f} MB of gradient", end=", ")
            print(f"{1000 * fixed:.1f} ms + {1000 * work:.2f} ms a scene")
            for batch in (32, 256):
                with tempfile.TemporaryDirectory() as folder:
                    store = f"file://{folder}/store"
                    ranks = [pool.submit(step, case, batch, rank, 2, store) for rank in (0, 1)]
                    two = max(each.result()[0] for each in ranks)
                print(f"  batch {batch}, two cores, measured: {step(case, batch)[0] / two:.2f}×")
            for batch in (32, 1024, 16384):
                alone, *groups = (gpu_step(fixed, work * batch, gradient, n) for n in (1, 2, 8, 64))
                gains = ", ".join(f"{alone / each:.1f}×" for each in groups)
                print(f"  batch {batch}, 2, 8 and 64 GPUs, estimated: {gains}")


if __name__ == "__main__":
    main()
