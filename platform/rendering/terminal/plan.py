"""Prints the plan and the data of an experiment, for `--dry-run`."""

from collections import Counter

from rich.console import Console

from shiftlab.config.experiment import Experiment
from shiftlab.config.models import ModelPlan
from shiftlab.config.search import MAX_TRIALS, Search
from shiftlab.envs.dataset import LEFT_OUT, Dataset
from shiftlab.envs.scenes import Scenes
from shiftlab.metrics.groups import UNKNOWN
from shiftlab.models.settings import Range, Training
from shiftlab.rendering.terminal.console import say
from shiftlab.storage.run import Run


def show_plan(console: Console, experiment: Experiment, run: Run, datasets: list[Dataset]) -> None:
    verb = "resume" if run.exists() else "start"
    say(console, f"{experiment.file.name} would {verb} in {run}", "bold")
    if places := ", ".join(experiment.splits()):
        role = "training" if experiment.source.pairings() else "held-out"
        say(console, f"For each {role} place of {places}:")
    for model in experiment.models.values():
        settings = model.settings
        if not isinstance(settings, Training):
            say(console, f"{model.name}: no training")
            continue
        length = f"{settings.epochs} epochs" if settings.epochs else f"{settings.steps} steps"
        search = f"{_search(model, experiment.file.search)}, then " if model.trials else ""
        say(console, f"{model.name}: {search}seeds: {experiment.file.seeds}, of {length} each")
        for key, span in model.space.items():
            if isinstance(span, Range):
                say(console, f"  {key}: {span.low:g} to {span.high:g}{', log scale' * span.log}")
            else:
                say(console, f"  {key}: one of {', '.join(map(str, span))}")
    for dataset in datasets:
        say(console, "Data", "bold")
        for part, domains in dataset.parts().items():
            for name, scenes in domains.items():
                say(console, f"{part} {name}: {len(scenes)} scenes, {_agents(scenes)}")
        say(console, f"test domains: {', '.join(map(str, dataset.test_domains))}")
        for reason, count in dataset.splits.left_out.items():
            say(console, f"left out: {count} {LEFT_OUT[reason]}")


def _search(model: ModelPlan, search: Search) -> str:
    if search.minutes:
        limit = f"at most {model.budget} " * (model.budget < MAX_TRIALS)
        return f"trials: {limit}within its share of {search.minutes:g} minutes"
    counts = model.rungs(search).trainings(model.budget).items()
    short = ", ".join(f"{count} at 1/{divisor}" for divisor, count in counts if divisor > 1)
    return f"trials: {model.budget}" + f" ({short} of the length)" * bool(short)


def _agents(scenes: Scenes) -> str:
    """Count the scored agents, by kind too, and those that are only context."""
    text = f"{scenes.scored_agents} agents"
    if scenes.kind is not None:
        scored = scenes.kind if scenes.scored is None else scenes.kind[scenes.scored]
        counts = Counter(kind or UNKNOWN for kind in scored.tolist()).most_common()
        text += " (" + ", ".join(f"{kind}: {count}" for kind, count in counts) + ")"
    context = scenes.agents - scenes.scored_agents
    return text + f", and {context} more as context" * bool(context)
