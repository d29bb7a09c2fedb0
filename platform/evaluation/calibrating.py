"""Calibrating a model's regions on scenes. The calibration is stored with its weights."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from shiftlab.core.devices import repeatable
from shiftlab.core.errors import USER_ERRORS, DamagedRun, ModelError
from shiftlab.envs.dataset import Dataset
from shiftlab.envs.scenes import Flags, Floats, Names
from shiftlab.envs.shifts import CHANNELS
from shiftlab.evaluation.sampling import forecast, numpy_arrays, slices
from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Forecaster
from shiftlab.uncertainty.calibration import Arrays, Calibration, likeliest_widths, mixture_of

ATTACHMENTS = {False: "calibration", True: "marginalised calibration"}
"""By whether the channels that are made from the future are marginalised, as for new tracks."""
WIDTH_AGENTS = 1000
"""The kernels' widths are fitted to about this many agents."""


def calibration_of(model: Forecaster, marginalised: bool = False) -> Calibration | None:
    """Return a model's calibration, or None if it has none."""
    state = model.attachments.get(ATTACHMENTS[marginalised])
    try:
        return None if state is None else Calibration.from_state(state)
    except (KeyError, ValueError) as error:
        raise DamagedRun(f"A model's stored calibration is damaged ({error})") from error


def calibrate(model: Forecaster, validation: Batch, k: int) -> None:
    """Calibrate the regions around a model's k forecasts on the validation scenes."""
    model.attachments[ATTACHMENTS[False]] = state = _fit(model, validation, k).state()
    if set(CHANNELS) & set(model.shape.channels):
        # A user's model may refuse NaN, and then forecasts no new tracks.
        with suppress(ModelError):
            if (hidden := _hidden(model, validation)) is not validation:
                state = _fit(model, hidden, k).state()
            model.attachments[ATTACHMENTS[True]] = state


def calibrate_if_missing(
    models: Iterable[Forecaster], load_data: Callable[[], Dataset], k: int, device: torch.device
) -> Exception | None:
    """Calibrate the models that were stored without a calibration.

    Returns the error of `load_data`, if it was needed and failed.
    """
    if older := [model for model in models if calibration_of(model) is None]:
        try:
            validation = Batch.of(load_data().validation_samples(), device)
        except USER_ERRORS as error:
            return error
        for model in older:
            calibrate(model, validation, k)
    return None


def recalibrated(model: Forecaster, like: Forecaster, batch: Batch, k: int) -> Forecaster:
    """Return the model with its calibration, if it has one, moved towards a few new scenes.

    They are forecast by a model `like` it that has not learned from them.
    """
    moved = {}
    for marginalised, name in ATTACHMENTS.items():
        if old := calibration_of(model, marginalised):
            scores = _scores(like, _hidden(like, batch) if marginalised else batch, k, old.widths)
            moved[name] = old.refit(scores, *traits_of(batch)).state()
    return model.with_attachments(model.attachments | moved) if moved else model


def mixtures(model: Forecaster, batch: Batch, k: int) -> Iterator[tuple[Arrays, Batch]]:
    """Yield the arrays of `model.mixture` with their slice of the batch. The caller seeds torch."""
    for part in slices(batch, k):
        yield numpy_arrays(forecast(model.mixture, part, k)), part


def traits_of(batch: Batch) -> tuple[Names, Flags]:
    """Return each agent's kind [A], and whether its history is whole [A]."""
    past = batch.past
    return np.array(past.kinds)[past.kind.cpu().numpy()], past.mask.all(1).cpu().numpy()


def seen_future(batch: Batch) -> Floats:
    """Return the future [A, T, 2], with NaN where an agent was not seen."""
    return batch.future.where(batch.mask[..., None], torch.nan).double().cpu().numpy()


def _fit(model: Forecaster, batch: Batch, k: int) -> Calibration:
    widths = _widths(model, batch, k)
    return Calibration.fit(widths, _scores(model, batch, k, widths), *traits_of(batch))


def _widths(model: Forecaster, batch: Batch, k: int) -> Floats:
    """Return the kernels' widths [T]. They are unused if the model gives its own scales."""
    with repeatable():
        if forecast(model.mixture, next(batch.split(1)), k).scales is not None:
            return np.ones(model.shape.predict)
    some = batch.select(np.arange(0, len(batch), 1 + len(batch.future) // WIDTH_AGENTS))
    with repeatable():
        arrays = numpy_arrays(forecast(model.mixture, some, k))
    return likeliest_widths(arrays["paths"], arrays.get("probabilities"), seen_future(some))


def _scores(model: Forecaster, batch: Batch, k: int, widths: Floats) -> Floats:
    with repeatable():
        parts = mixtures(model, batch, k)
        return np.concatenate([mixture_of(widths, **a).score(seen_future(p)) for a, p in parts])


def _hidden(model: Forecaster, batch: Batch) -> Batch:
    """Return the batch with NaN in the channels that are made from the future, if it reads any."""
    read = set(CHANNELS) - set(model.ignored_channels())
    if not any(flags := [name in read for name in model.shape.channels]):
        return batch
    features = batch.past.features.clone()
    features[..., flags] = torch.nan
    return replace(batch, past=replace(batch.past, features=features))
