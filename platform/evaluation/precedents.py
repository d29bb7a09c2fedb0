"""Give scenes the precedents that a model can use. An adapted model holds a memory of its site."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from shiftlab.envs.scenes import Scenes
from shiftlab.models.forecaster import Forecaster

if TYPE_CHECKING:  # it needs numba, which takes a while to import
    from shiftlab.envs.tracks.memory import SiteMemory

ATTACHMENT = "site memory"


def memory_of(model: Forecaster) -> SiteMemory | None:
    """Return a copy of the memory that a model starts with, or None if it cannot use one."""
    if not (model.uses_site_memory() and model.shape.pace):
        return None
    from shiftlab.envs.tracks.memory import SiteMemory

    memory = SiteMemory(model.shape.pace, model.shape.predict)
    if holds_memory(model):
        memory.restore(model.attachments[ATTACHMENT])
    return memory


def remembering(model: Forecaster, scenes: Scenes | None) -> Forecaster:
    """Return a model with the same weights that also holds the scenes' tracks. None forgets all."""
    from shiftlab.envs.tracks.replay import confined, remember

    attachments = {k: each for k, each in model.attachments.items() if k != ATTACHMENT}
    if scenes is not None and (memory := memory_of(model)) is not None:
        remember(memory, confined(scenes))
        attachments[ATTACHMENT] = memory.state()
    return model.with_attachments(attachments)


def holds_memory(model: Forecaster) -> bool:
    return ATTACHMENT in model.attachments


def replayed_for(model: Forecaster, scenes: Scenes) -> Scenes:
    """Add the precedents that a stream has at each scene, if the scenes can be replayed."""
    if scenes.timeline is None or (memory := memory_of(model)) is None:
        return scenes
    from shiftlab.envs.tracks.replay import replayed

    return replayed(scenes, memory)


def recalled_for(model: Forecaster, scenes: Scenes) -> Scenes:
    """Add the precedents from the memory that an adapted model holds. Others have none."""
    if not holds_memory(model) or (memory := memory_of(model)) is None:
        return scenes
    history = scenes.positions[:, : scenes.observe]
    return replace(scenes, precedents=memory.recall(history, scenes.kind))
