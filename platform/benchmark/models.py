"""Benchmark cases that run models. They need only torch and numpy."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from shiftlab.adaptation.adapter import Adapter
from shiftlab.benchmark.measure import Case, Cost, Setup, Work, flops_of, timed
from shiftlab.envs.scenes import Scenes
from shiftlab.envs.simulators.walkers import walkers
from shiftlab.evaluation.sampling import forecast, slices
from shiftlab.evaluation.scoring import score
from shiftlab.metrics.collisions import collides
from shiftlab.metrics.mmd import ConditionalMmd
from shiftlab.models.batch import Batch
from shiftlab.models.catalog import MODELS
from shiftlab.models.forecaster import Forecaster, Shape
from shiftlab.models.settings import Training
from shiftlab.training.trainer import Trainer

K = 20


def train(setup: Setup) -> Iterator[Case]:
    """Time one training step of each model."""

    def measure(kind: str, count: int) -> Cost:
        model, batch = _model_and_batch(setup, kind, count)
        assert isinstance(model.settings, Training)
        trainer = Trainer(model.train(), batch, model.settings)

        def step() -> None:
            trainer.training_step(batch.shard(0, count), progress=0.5)  # a copy without caches

        return replace(timed(step, setup.device), flops=flops_of(step))

    for kind in _trainable(setup):
        yield Case(kind, setup.scenes, "scenes", partial(measure, kind))


def sample(setup: Setup) -> Iterator[Case]:
    """Time K forecasts of each scene: the diverse set, and independent draws if those differ."""

    def measure(kind: str, sampler: str, count: int) -> Cost:
        model, batch = _model_and_batch(setup, kind, count)

        @torch.no_grad()
        def work() -> None:
            for part in slices(batch, K):
                getattr(model, sampler)(part.past, K)

        return timed(work, setup.device)

    for kind in setup.models:
        yield Case(kind, setup.scenes, "scenes", partial(measure, kind, "diverse"))
        if _model_and_batch(setup, kind, 1)[0].has_diverse_sets():
            yield Case(f"{kind}@iid", setup.scenes, "scenes", partial(measure, kind, "sample"))


def metrics(setup: Setup) -> Iterator[Case]:
    """Time each metric on constant-velocity forecasts, whose own cost is negligible."""

    def errors(model: Forecaster, batch: Batch) -> Work:
        return lambda: score(model.sample, batch, K)

    def mmd(model: Forecaster, batch: Batch) -> Work:
        tracks = batch.past.positions, batch.future, forecast(model.sample, batch, 1).paths[0]
        past, true, drawn = (each.reshape(len(batch), -1) for each in tracks)
        return lambda: ConditionalMmd(past, true)(drawn[len(batch) // 2 :])

    def collisions(model: Forecaster, batch: Batch) -> Work:
        futures = forecast(model.sample, batch, 1).paths[0].cpu().numpy()
        return lambda: collides(futures, batch.past.sizes, 0.2)

    def measure(metric: Callable[[Forecaster, Batch], Work], count: int) -> Cost:
        return timed(metric(*_model_and_batch(setup, "constant-velocity", count)), setup.device)

    for name, metric in {"ade, fde": errors, "mmd2": mmd, "collision_rate": collisions}.items():
        yield Case(name, 10 * setup.scenes, "scenes", partial(measure, metric))


def adapt(setup: Setup) -> Iterator[Case]:
    """Time the method `default`, with its cross-validation, for the first trainable model."""

    def measure(kind: str, count: int) -> Cost:
        adapter = Adapter(_model_and_batch(setup, kind, count)[0], K, setup.device)
        new = _scenes(setup, count, seed=1)
        warm_up = partial(adapter.adapt, _scenes(setup, 1), "default")
        return timed(partial(adapter.adapt, new, "default"), setup.device, warm_up)

    for kind in _trainable(setup)[:1]:
        yield Case(kind, max(2, setup.scenes // 2), "scenes", partial(measure, kind))


def _trainable(setup: Setup) -> list[str]:
    return [kind for kind in setup.models if issubclass(MODELS[kind].settings, Training)]


def _scenes(setup: Setup, count: int, seed: int = 0) -> Scenes:
    return walkers([setup.agents] * count, seed, setup.observe, setup.predict)


def _model_and_batch(setup: Setup, kind: str, count: int) -> tuple[Forecaster, Batch]:
    scenes = [_scenes(setup, count)]
    model, batch = MODELS[kind].build({}, Shape.of(scenes)), Batch.of(scenes, setup.device)
    model.to(setup.device).eval().prepare(batch)
    return model, batch
