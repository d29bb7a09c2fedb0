"""`shiftlab.evaluate`: test scores of a run's stored models."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from shiftlab.api.opening import (
    adapted_target,
    add_domain,
    check_read,
    choose_models,
    open_run,
    stored_models,
    warn_of_kinds,
)
from shiftlab.core.logging import log
from shiftlab.core.tables import Data
from shiftlab.core.text import as_list
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import Domain
from shiftlab.storage.added import AddedDomain, adaptation_fingerprints, inherited_fingerprints
from shiftlab.storage.run import Run
from shiftlab.storage.scores import store_scores
from shiftlab.storage.splits import RunSplits


def evaluate(
    run: str | Path | Run | None = None,
    *,
    domain: str | Sequence[str] = (),
    model: str | Sequence[str] = (),
    adapted: str | None = None,
    data: Data | None = None,
    read: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Score a run's stored models. Each one's MMD² is tested against the first one's.

    Args:
        run: A run's folder or `s3://` URI. By default, the latest run.
        domain: Domains, also new ones such as `"alpha=100"`. By default, the run's test domains.
        model: The models to score. By default, all.
        adapted: Use the models that `adapt` saved for this domain, from the most scenes.
        data: A file, a DataFrame, an array, or a list of them, to add as a new domain.
        read: How to read `data`, as in `{"rate": 30}`.
        trust_code: Whether to run the code of custom models that came with the run.

    Returns:
        The new rows of `results.csv`.

    Raises:
        ShiftlabError: A model is unknown or not adapted, or the run's data has changed.
        DataError: A domain is unknown, or `data` cannot be read.
    """
    splits = RunSplits(open_run(run, trust_code))
    check_read(data, read)

    def evaluate_split(split: Run, domains: list[str]) -> pd.DataFrame:
        models = choose_models(split, model)
        with split.scoring():
            added = None if data is None else add_domain(split, data, read)
            return _evaluate(split, models, added, domains, adapted)

    return splits.joined(splits.map(evaluate_split, as_list(domain), only=adapted))


def _evaluate(
    run: Run,
    models: dict[str, list[int]],
    added: AddedDomain | None,
    names: list[str],
    adapted: str | None,
) -> pd.DataFrame:
    dataset = added.dataset if added else run.load_data()
    domains = list(map(dataset.domain, names)) or list(dataset.test_domains)
    if adapted is None:
        stored, tests = stored_models(run, models), dict.fromkeys(domains, dataset)
    else:
        target = adapted_target(run, dataset, added, adapted)
        stored = stored_models(run, models, str(target))
        unseen = (_unseen(run, dataset, added, domain, target) for domain in domains)
        tests = {domain: source for source, domain in unseen}

    from shiftlab.core.devices import default_device
    from shiftlab.evaluation.calibrating import calibrate_if_missing
    from shiftlab.evaluation.evaluator import Evaluator, evaluate_all
    from shiftlab.storage.weights import open_model

    device, best_of, kinds = default_device(), run.experiment.source.best_of, []
    opened = {(m.label, m.seed): open_model(run, m.name, m.path, device) for m in stored}
    load_data = run.load_data if added else lambda: dataset
    if error := calibrate_if_missing(opened.values(), load_data, best_of, device):
        log.warning(f"Regions are not scored, as they are calibrated on the run's data. {error}")

    def evaluators() -> Iterator[Evaluator]:  # one domain at a time is on the device
        for domain, source in tests.items():
            kinds.append((evaluator := Evaluator(source, domain, best_of, device)).kinds)
            yield evaluator

    results, influences = evaluate_all(evaluators(), opened)
    warn_of_kinds(run, stored[0], kinds, bool(added))
    if added:
        added.record(run)
    table = run.results.frame(store_scores(run, results, influences, reference=stored[0].label))
    return table[table.model.isin([each.label for each in stored])].reset_index(drop=True)


def _unseen(
    run: Run, dataset: Dataset, added: AddedDomain | None, domain: Domain, target: Domain
) -> tuple[Dataset, Domain]:
    """Return the part of a domain that models adapted to `target` have not been tuned on."""
    inherited = inherited_fingerprints(run, str(target))
    if added and added.is_same_as(run, target.place):
        return dataset.excluding(inherited, dataset.unseen(domain, Domain(added.name)))
    if (late := dataset.unseen(domain, target)) != domain:
        return dataset.excluding(inherited, late)
    if added and added.is_version_of(run, target.place):
        domain = dataset.unseen(domain, Domain(added.name))
    return dataset.excluding(adaptation_fingerprints(run, str(target)), domain)
