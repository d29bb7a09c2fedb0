"""`shiftlab.draw`: pictures of a run's forecasts."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from shiftlab.api.opening import choose_models, open_run
from shiftlab.core.errors import ShiftlabError
from shiftlab.core.logging import log
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.domain import Domain
from shiftlab.envs.scenes import Scenes
from shiftlab.storage.run import Run
from shiftlab.storage.splits import RunSplits

PANELS = 6


def draw(
    run: str | Path | None = None,
    *,
    domain: str | None = None,
    model: str | Sequence[str] = (),
    scene: int = 0,
    trust_code: bool = False,
) -> list[Path]:
    """Draw test scenes with each model's forecasts, and where it has them, relations and latents.

    Args:
        run: A run's folder or `s3://` URI. By default, the latest run.
        domain: By default, the run's first test domain.
        model: The models to draw. By default, all.
        scene: The number of the test scene. The picture of forecasts adds others after it.
        trust_code: Whether to run the code of custom models that came with the run.

    Returns:
        The pictures' paths, in the run folder.

    Raises:
        ShiftlabError: A model is unknown, or the domain has no such scene.
        DataError: The domain is unknown.
    """
    domains = [] if domain is None else [domain]
    drawn = RunSplits(open_run(run, trust_code)).map(partial(_draw, model, scene), domains)
    return [path for paths in drawn.values() for path in paths]


def _draw(model: str | Sequence[str], scene: int, run: Run, domains: list[str]) -> list[Path]:
    models, dataset = choose_models(run, model), run.load_data()
    shown = dataset.domain(domains[0]) if domains else dataset.test_domains[0]
    scenes = dataset.test(shown)
    if not 0 <= scene < len(scenes):
        raise ShiftlabError(f"--scene: {shown} has the test scenes 0 to {len(scenes) - 1}")
    count = min(PANELS, len(scenes))
    several = scenes.select((scene + np.arange(count) * len(scenes) // count) % len(scenes))
    one = scenes.select(np.array([scene]))
    with_neutral = (_with_neutral(dataset, shown) or scenes).select(np.array([scene]))

    from shiftlab.rendering.figures.canvas import save
    from shiftlab.rendering.figures.model import forecasts_figure, latents_figure, relations_figure
    from shiftlab.storage.weights import open_model

    best_of, metric, paths = run.experiment.source.best_of, run.experiment.scorer.metric, []
    with run.store.locked():
        for name, seeds in models.items():
            forecaster = open_model(run, name, run.model_path(name, seeds[0]))
            title = f"{name}, seed {seeds[0]}, in {shown}"
            figures = {
                "forecasts": forecasts_figure(forecaster, several, best_of, title, metric),
                "relations": relations_figure(forecaster, with_neutral, title),
                "latents": latents_figure(forecaster, one, title),
            }
            for kind, figure in figures.items():
                if figure is not None:
                    paths.append(save(run, figure, str(shown), f"{name}-{kind}-{scene}"))
                    log.info(run.display_path(paths[-1]))
    return paths


def _with_neutral(dataset: Dataset, domain: Domain) -> Scenes | None:
    """Return the domain's scenes with a particle that has no charge, if the source can make one."""
    if "neutral" not in dataset.splits.params or "neutral" in domain.params:
        return None
    return dataset.test(Domain("", domain.shifts).with_shift("neutral", 1))
