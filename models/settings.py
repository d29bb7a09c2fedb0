"""The base classes of model settings. Settings import no torch, so they are checked at once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Range(BaseModel):
    """An interval to search, with both ends included."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above zero")
        return self


Risk = Literal["erm", "irm", "vrex", "groupdro"]
Space = Mapping[str, Range | list[Any]]
"""Settings to search, each with its range or its choices."""


class Settings(BaseModel):
    """What a sweep file can set for a model."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """For each value of a `preset` setting, the defaults that it replaces."""
    searched: ClassVar[Space] = {}
    """The ranges of a search. A preset has none, as it stands for published values."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        preset = dict(cls.presets.get(str(given.get("preset")), {}))
        if "steps" in given:
            preset.pop("epochs", None)
        return {**preset, **given}

    def space(self) -> Space:
        """Return what a sweep searches unless its file says otherwise."""
        return {} if getattr(self, "preset", None) in self.presets else self.searched


class Training(Settings):
    """Settings of the training loop: AdamW on a one-cycle schedule."""

    steps: int = Field(3000, ge=1)
    """Optimiser steps. The cost of training is thus the same for any amount of data."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the training scenes. If set, it takes the place of `steps`."""
    batch: int = Field(32, ge=1)
    """Scenes in a step."""
    lr: float = Field(6e-3, gt=0)
    """The peak learning rate."""
    weight_decay: float = Field(0.02, ge=0)
    risk: Risk = "erm"
    """How the training domains' losses are combined."""
    penalty: float | None = Field(None, ge=0)
    """λ of `irm` and `vrex`, by default 1, or the step of `groupdro`, by default 0.01."""

    def total_steps(self, scenes: int) -> int:
        return self.epochs * math.ceil(scenes / self.batch) if self.epochs else self.steps


class Backbone(Training):
    """Settings of the default network, which GCRL, GRIN and their baselines share."""

    hidden: int = Field(96, ge=8, le=4096)
    """The width of an encoder. A decoder is twice as wide."""
    k: int = Field(20, ge=1, le=1000)
    """The K of the min-of-K loss."""
    guess: float = Field(0.1, ge=0)
    """The weight of the first forecast's own error beside it. More sharpens the single guess."""
    mirror: bool = True
    """Train on mirrored scenes too."""
    zoom: float = Field(2.0, ge=1)
    """Train on scenes that are scaled by up to this factor, in both directions. 1 turns it off."""
    jitter: float = Field(0.3, ge=0)
    """The most noise that training adds to observed positions, in mean step lengths."""
