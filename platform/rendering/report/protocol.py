"""Describes a run's experimental protocol: its task, data, metrics and training."""

from collections.abc import Iterator
from pathlib import Path

from shiftlab.config.models import ModelPlan
from shiftlab.config.search import MAX_TRIALS
from shiftlab.envs.dataset import LEFT_OUT
from shiftlab.envs.shifts import CHANNELS
from shiftlab.envs.sources.files import Files
from shiftlab.envs.tracks.timesplit import TEST_SHARE
from shiftlab.models.settings import Training
from shiftlab.storage.run import Run


def protocol_of(run: Run) -> Iterator[tuple[str, str]]:
    """Yield pairs of a topic and its text. They contain no paths of the user's machine."""
    experiment, source, manifest = run.experiment, run.experiment.source, run.manifest
    step, unit = getattr(source, "step", None) or manifest.get("step"), manifest["unit"]
    steps = f"steps of {step:g} s" if step else "steps"
    task = f"See {source.observe} {steps} and forecast {source.predict}, in {unit}."
    yield "Task", f"{task} Source: {source.source}."
    yield from _data(run)
    errors = (
        f"Means over agents. A joint error takes the best of {source.best_of} diverse forecasts "
        "for a whole scene (the model's set “diverse”). A marginal one takes each agent's own best "
        "of as many, from the model's set for single agents (“diverse_by_agent”), which is the "
        "same set unless the model has one of its own. A single forecast is its one best guess."
    )
    yield "Errors", errors
    if source.partial and manifest.get("sketches"):  # only recordings have partial tracks
        context = (
            "Agents without a whole window are context for the others, and are not scored. Only "
            "the errors by length of history take in those that have a whole future."
        )
        yield "Partial tracks", context
    yield "Selection", f"By the {experiment.scorer.describe(source.best_of)}."
    if distance := source.collision_in(unit):
        rule = f"An agent's single forecast comes within {distance:.3g} {unit} of another's"
        yield "Collisions", f"{rule}, at a step or halfway between two."
    trained = run.trained()
    for name, plan in experiment.models.items():
        yield name, _training(plan, len(trained.get(name, ())), experiment.file.seeds)
    yield "Versions", ", ".join(f"{name} {v}" for name, v in manifest["versions"].items() if v)


def _data(run: Run) -> Iterator[tuple[str, str]]:
    source, manifest = run.experiment.source, run.manifest
    for part, domains in manifest.get("sizes", {}).items():
        sizes = ("{}: {:,} scenes, {:,} agents".format(name, *n) for name, n in domains.items())
        yield f"{part.capitalize()} data", "; ".join(sizes)
    if isinstance(source, Files):
        yield "Splits", _splits(source, manifest["ends"])
    for name, facts in run.added.items():
        text = f"{name}: {facts['scenes']:,} scenes of {Path(facts['file']).name}"
        yield "Added later", text + ". The models were trained on these tracks" * facts["seen"]
    if left_out := manifest["left_out"]:
        reasons = (f"{n:,} {LEFT_OUT.get(key, key)}" for key, n in left_out.items() if n)
        yield "Left out", "; ".join(reasons) or "Nothing"
    if channels := ", ".join(manifest["channels"]):
        if leaks := ", ".join(name for name in CHANNELS if getattr(source, name)):
            channels += f". Made from the future on purpose, so a gain is no real accuracy: {leaks}"
        yield "Feature channels", channels


def _splits(source: Files, ends: list[str]) -> str:
    text = (
        f"The last {source.validation:.0%} of each training domain's scenes validate, after a "
        f"gap of {source.gap or f'up to {source.predict}'} steps."
    )
    if ends:
        text += f" Before that, the last {TEST_SHARE:.0%} were set aside in the same way to test on"
        text += f", for {', '.join(ends)}. That is a later time, and no other place."
    return text


def _training(plan: ModelPlan, seeds: int, planned: int) -> str:
    settings, trials = plan.settings, plan.budget
    unfinished = f" Only {seeds} of {planned} seeds are done." * (seeds < planned)
    if not isinstance(settings, Training):
        return f"Not trained.{unfinished}"
    length = f"{settings.epochs:,} epochs" if settings.epochs else f"{settings.steps:,} steps"
    length = "A searched length" if {"steps", "epochs"} & plan.space.keys() else length
    budget = f"{trials} trials" if trials < MAX_TRIALS else "a limited time"
    what = f"Settings, in {budget}, and weights" if trials else "No search. Weights"
    code = f" Code: {plan.kind}." * bool(plan.code_reference())
    return f"{length}, seeds: {seeds}. {what} chosen by {plan.rule.description}.{code}{unfinished}"
