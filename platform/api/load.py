"""The verb `load`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.api.opening import choose_models, model_paths, open_run
from shiftlab.core.errors import ShiftlabError
from shiftlab.storage.added import latest_adapted
from shiftlab.storage.folder import Run

if TYPE_CHECKING:
    from shiftlab.forecasting.predictor import Predictor


def load(
    run: str | Path | None = None,
    model: str | None = None,
    *,
    seed: int | None = None,
    adapted: str | None = None,
    device: str = "cpu",
    trust_code: bool = False,
) -> Predictor:
    """Return a run's model, ready to forecast. It needs neither Ray nor the training data.

    By default it is the sweep's first model, from its first seed. With `adapted`, it is the one
    that `adapt` saved for that domain, from the most scenes.
    """
    return predictor_of(open_run(run, trust_code), model, seed, adapted, device)


def predictor_of(
    folder: Run, model: str | None, seed: int | None, adapted: str | None, device: str = "cpu"
) -> Predictor:
    if places := folder.experiment.source.holdouts():
        raise ShiftlabError(
            f"{folder} has models for each held-out place. Give one split, as in "
            f"--run {folder}/splits/{places[0]}"
        )
    domain = adapted and latest_adapted(folder, adapted)
    paths = model_paths(folder, choose_models(folder, model or ()), domain)
    first = next(iter(paths))[0]
    seeds = {own: (label, path) for (name, label, own), path in paths.items() if name == first}
    if seed is not None and seed not in seeds:
        raise ShiftlabError(f"{first} has the seeds {', '.join(map(str, seeds))}, and not {seed}")
    label, path = seeds[min(seeds) if seed is None else seed]

    import torch

    from shiftlab.forecasting.predictor import Predictor
    from shiftlab.storage.weights import open_model

    return Predictor(folder, label, open_model(folder, first, path, device), torch.device(device))
