"""What a model knows of a site: a memory of its tracks, and a correction of forecasts there.

An adapted model holds both. Any other starts without them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from shiftlab.envs.scenes import Floats, Scenes
from shiftlab.evaluation.correction import Correction, inputs_of
from shiftlab.evaluation.inference import forecast_scenes
from shiftlab.models.forecaster import Forecaster

if TYPE_CHECKING:  # it needs numba, which takes a while to import
    from shiftlab.envs.tracks.memory import SiteMemory

MEMORY, CORRECTION = "site memory", "site correction"
"""Their names among a model's attachments."""


def holds_memory(model: Forecaster) -> bool:
    return MEMORY in model.attachments


def memory_of(model: Forecaster) -> SiteMemory | None:
    """Return a copy of the memory that a model starts with, or None if it cannot use one."""
    if not (model.uses_site_memory() and model.shape.pace):
        return None
    from shiftlab.envs.tracks.memory import SiteMemory

    memory = SiteMemory(model.shape.pace, model.shape.predict)
    if holds_memory(model):
        memory.restore(model.attachments[MEMORY])
    return memory


def correction_of(model: Forecaster) -> Correction:
    """Return a copy of the correction that a model starts with."""
    correction = Correction(model.shape.predict)
    if holds_memory(model):
        correction.restore(model.attachments[CORRECTION])
    return correction


def replayed_for(model: Forecaster, scenes: Scenes) -> Scenes:
    """Add the precedents that a stream has at each scene, if the scenes can be replayed."""
    if scenes.timeline is None or (memory := memory_of(model)) is None:
        return scenes
    from shiftlab.envs.tracks.replay import replayed

    return replayed(scenes, memory)


def recalled_for(model: Forecaster, scenes: Scenes, memory: SiteMemory | None = None) -> Scenes:
    """Add the precedents and the correction that an adapted model holds for these agents.

    A caller that does so often can keep `memory_of(model)`, which this leaves as it is.
    """
    if memory is None and holds_memory(model):
        memory = memory_of(model)
    if memory is None:
        return scenes
    precedents = memory.recall(scenes.positions[:, : scenes.observe], scenes.kind)
    scenes = replace(scenes, precedents=precedents)
    _, inputs = _guess_and_inputs(model, scenes)
    return replace(scenes, correction=correction_of(model)(inputs, scenes.kind_or_unknown))


def remembering(model: Forecaster, scenes: Scenes) -> Forecaster:
    """Return a model with the same weights that has also learned from these recorded scenes."""
    from shiftlab.envs.tracks.replay import confined, remember

    memory, correction = memory_of(model), correction_of(model)
    assert memory is not None
    remember(memory, scenes := confined(scenes))
    guess, inputs = _guess_and_inputs(model, replayed_for(model, scenes))
    errors = scenes.positions[:, scenes.observe :] - guess
    scored = scenes.scored
    correction.update(inputs[scored], scenes.kind_or_unknown[scored], errors[scored])
    learned = {MEMORY: memory.state(), CORRECTION: correction.state()}
    return model.with_attachments(model.attachments | learned)


def forgetting(model: Forecaster) -> Forecaster:
    """Return a model with the same weights that knows no site."""
    others = {k: each for k, each in model.attachments.items() if k not in (MEMORY, CORRECTION)}
    return model.with_attachments(others)


def _guess_and_inputs(model: Forecaster, scenes: Scenes) -> tuple[Floats, Floats]:
    """Return the single forecast without a correction, and the correction's inputs."""
    assert scenes.precedents is not None
    assert model.shape.pace
    device = next(model.parameters(), torch.empty(0)).device
    guess = forecast_scenes(model.diverse, scenes, 1, 0, device)["paths"][0]
    history = scenes.positions[:, : scenes.observe]
    return guess, inputs_of(history, guess, scenes.precedents, model.shape.pace)
