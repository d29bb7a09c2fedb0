"""The best settings of the earlier runs that `search.start_from` names."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain, zip_longest
from typing import Any

from shiftlab.config.experiment import Experiment
from shiftlab.config.models import ModelPlan
from shiftlab.config.space import allows
from shiftlab.core.errors import ShiftlabError
from shiftlab.storage.choices import Choice, read_choices
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits
from shiftlab.storage.trials import TrialLog

BEST_OF_EACH = 3
"""How many trials are taken from each earlier search."""

Settings = dict[str, Any]


def earlier_settings(experiment: Experiment) -> dict[str, list[Settings]]:
    """Return for each searched model the settings to try first, best first.

    Only settings carry over. The scores may be from other data, so all are trained again.

    Raises:
        ShiftlabError: A run does not exist, lacks this split, or searched none of the models.
    """
    searched = [model for model in experiment.models.values() if model.trials]
    found: dict[str, list[list[Settings]]] = {model.name: [] for model in searched}
    for location in experiment.file.search.start_from if searched else ():
        try:
            run = _same_split(Run(location), experiment)
            log, choices = TrialLog(run.store), read_choices(run)
            best = {model.name: list(_best(run, log, choices, model)) for model in searched}
            if not any(best.values()):
                raise ShiftlabError(f"{run} has no trials of {' or '.join(found)}")
        except ShiftlabError as error:
            raise ShiftlabError(f"search.start_from: {error}") from None
        for name, settings in best.items():
            found[name].append(settings)
    return {
        name: list(filter(None, chain.from_iterable(zip_longest(*by_run))))
        for name, by_run in found.items()
    }


def _same_split(run: Run, experiment: Experiment) -> Run:
    """Of several splits, any other has validated on the place that this one is tested on."""
    splits = RunSplits(run)
    for place, own in run.experiment.source.split_settings().items():
        if all(getattr(experiment.source, key, None) == value for key, value in own.items()):
            return splits.runs[place]
    return splits.single_run()


def _best(
    run: Run, log: TrialLog, choices: dict[str, Choice], model: ModelPlan
) -> Iterator[Settings]:
    """Yield the best trials of the model with the same name, or else of the same kind."""
    plans = [plan for plan in run.experiment.models.values() if plan.trials]
    fair = [plan for plan in plans if plan.kind == model.kind and not plan.rule.is_oracle]
    if not (same := [plan for plan in plans if plan.name == model.name] or fair):
        return
    history, choice = log.histories[same[0].name], choices.get(same[0].name)
    chosen = [trial for trial in history.trials if choice and trial.number == choice.trial]
    longest_first = (history.rungs[divisor][:BEST_OF_EACH] for divisor in sorted(history.rungs))
    trials = {trial.number: trial for trial in chain(chosen, *longest_first)}
    for trial in list(trials.values())[:BEST_OF_EACH]:
        values = asdict(same[0].settings) | trial.settings
        yield {
            key: values[key] if key in values and allows(model.space[key], values[key]) else default
            for key, default in model.defaults.items()
        }
