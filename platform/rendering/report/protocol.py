"""How a run's figures came about."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from shiftlab.config.models import ModelPlan
from shiftlab.envs.dataset import LEFT_OUT
from shiftlab.envs.shifts import CHANNELS
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.timesplit import TEST_SHARE
from shiftlab.models.settings import Training
from shiftlab.storage.run import Run


def protocol_of(run: Run) -> Iterator[tuple[str, str]]:
    """Yield topics with their text. No path of the user's machine is among them."""
    experiment, manifest = run.experiment, run.manifest
    source, step = (
        experiment.source,
        getattr(experiment.source, "step", None) or manifest.get("step"),
    )
    steps = f"steps of {step:g} s" if step else "steps"
    yield (
        "Task",
        f"See {source.observe} {steps} and forecast {source.predict}, in {manifest['unit']}. "
        f"Source: {source.source}.",
    )
    for part, domains in manifest.get("sizes", {}).items():
        sizes = (
            f"{name}: {scenes:,} scenes, {agents:,} agents"
            for name, (scenes, agents) in domains.items()
        )
        yield f"{part.capitalize()} data", "; ".join(sizes)
    if isinstance(source, Files):
        yield "Splits", _splits(source, manifest["ends"])
    for name, facts in run.added.items():
        seen = ". The models were trained on these tracks" * facts["seen"]
        yield (
            "Added later",
            f"{name}: {facts['scenes']:,} scenes of {Path(facts['file']).name}{seen}",
        )
    if left_out := manifest["left_out"]:
        yield (
            "Left out",
            "; ".join(f"{n:,} {LEFT_OUT.get(key, key)}" for key, n in left_out.items() if n)
            or "Nothing",
        )
    if manifest["channels"]:
        leaks = [name for name in CHANNELS if getattr(source, name)]
        note = (
            f". Made from the future on purpose, so a gain is no real accuracy: {', '.join(leaks)}"
        )
        yield "Feature channels", ", ".join(manifest["channels"]) + note * bool(leaks)
    yield (
        "Errors",
        (
            f"Means over agents, of the best of {source.best_of} diverse forecasts. A joint error "
            "takes one forecast for a whole scene, and a marginal one each agent's own best. "
            f"Models are selected by the {experiment.scorer.describe(source.best_of)}."
        ),
    )
    if distance := source.collision_in(manifest["unit"]):
        yield (
            "Collisions",
            (
                f"An agent's single forecast comes within {distance:.3g} {manifest['unit']} of "
                "another's, at a step or halfway between two."
            ),
        )
    trained = run.trained()
    for name, plan in experiment.models.items():
        yield name, _training(plan, len(trained.get(name, ())), experiment.file.seeds)
    yield (
        "Versions",
        ", ".join(f"{name} {version}" for name, version in manifest["versions"].items() if version),
    )


def _splits(source: Files, ends: list[str]) -> str:
    text = (
        f"The last {source.validation:.0%} of each training domain's scenes validate, after a "
        f"gap of {source.gap or f'up to {source.predict}'} steps."
    )
    own = f" Before that, the last {TEST_SHARE:.0%} were set aside in the same way to test on, for"
    return text + f"{own} {', '.join(ends)}. That is a later time, and no other place." * bool(ends)


def _training(plan: ModelPlan, seeds: int, planned: int) -> str:
    settings, unfinished = (
        plan.settings,
        f" Only {seeds} of {planned} seeds are done." * (seeds < planned),
    )
    if not isinstance(settings, Training):
        return f"Not trained.{unfinished}"
    length = f"{settings.epochs:,} epochs" if settings.epochs else f"{settings.steps:,} steps"
    length = "A searched length" if {"steps", "epochs"} & plan.space.keys() else length
    search = (
        f"Settings, in {plan.trials} trials, and weights" if plan.trials else "No search. Weights"
    )
    own = f" Code: {plan.kind}." * bool(plan.origin())
    return f"{length}, seeds: {seeds}. {search} chosen by {plan.rule.description}.{own}{unfinished}"
