"""`shiftlab.load`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from shiftlab.api.opening import choose_models, model_paths, open_run
from shiftlab.core.errors import ShiftlabError
from shiftlab.storage.added import latest_adapted
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits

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
    """Load a run's model to forecast with. It needs neither Ray nor the training data.

    Args:
        run: A run's folder or `s3://` URI. By default, the latest run.
        model: By default, the sweep's first.
        seed: The seed that it was trained with. By default, the first.
        adapted: Use the model that `adapt` saved for this domain, from the most scenes.
        device: A torch device.
        trust_code: Whether to run the code of own models that came with the run.

    Returns:
        A `Predictor`.

    Raises:
        ShiftlabError: There is no such model, its file is damaged, or its code is not trusted.
    """
    return predictor_of(open_run(run, trust_code), model, seed, adapted, device)


def predictor_of(
    folder: Run, model: str | None, seed: int | None, adapted: str | None, device: str = "cpu"
) -> Predictor:
    folder = RunSplits(folder).only()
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
