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
    if ATTACHMENT in model.attachments:
        memory.restore(model.attachments[ATTACHMENT])
    return memory


def replayed_for(model: Forecaster, scenes: Scenes) -> Scenes:
    """Add the precedents that a stream has at each scene, if the scenes can be replayed."""
    if scenes.timeline is None or (memory := memory_of(model)) is None:
        return scenes
    from shiftlab.envs.tracks.replay import replayed

    return replayed(scenes, memory)


def recalled_for(model: Forecaster, scenes: Scenes) -> Scenes:
    """Add the precedents from the memory that an adapted model holds. Others have none."""
    if ATTACHMENT not in model.attachments or (memory := memory_of(model)) is None:
        return scenes
    history = scenes.positions[:, : scenes.observe]
    return replace(scenes, precedents=memory.recall(history, scenes.kind))
