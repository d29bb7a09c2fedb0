"""The base classes of model settings.

They are plain dataclasses. So a sweep file is checked without torch, and models run without the
library that checks it.
"""

import inspect
import math
from collections.abc import Mapping
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, ClassVar, Literal, dataclass_transform


def bounded[T](default: T, **bounds: float) -> T:
    """Declare a setting that a sweep file must keep within `ge`, `gt` and `le`."""
    return field(default=default, metadata=bounds)


@dataclass(frozen=True)
class Range:
    """An interval to search.

    Args:
        low: The least value.
        high: The greatest value.
        log: Whether to search on a logarithmic scale.

    Raises:
        ValueError: If `low` is not less than `high`, or not positive on a logarithmic scale.
    """

    low: int | float
    high: int | float
    log: bool = False

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above zero")


ChannelMode = Literal["all", "screened", "none"]
Risk = Literal["erm", "irm", "vrex", "groupdro"]
Presets = Mapping[str, Mapping[str, Any]]
Space = Mapping[str, Range | list[Any]]
"""Settings to search, each with its range or its choices."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclass(frozen=True, init=False)
class Settings:
    """What a sweep file can set for a model. Every subclass is a frozen dataclass.

    Args:
        given: Values by name. They override those of a preset, which override the defaults.

    Raises:
        TypeError: If a setting is unknown or has no value, or a subclass gives one no type.
    """

    presets: ClassVar[Presets] = {}
    """For each value of a `preset` setting, the defaults that it replaces."""
    searched: ClassVar[Space] = {}
    """The ranges of a search. A preset has none, as it stands for published values."""

    def __init_subclass__(cls) -> None:
        annotated = inspect.get_annotations(cls)
        for name, value in vars(cls).items():
            plain = isinstance(value, int | float | str) and not name.startswith("_")
            if plain and name not in annotated:
                raise TypeError(f"the setting {name} needs a type: {name}: {type(value).__name__}")
        if taken := annotated.keys() & {"names", "space", "with_preset"}:
            raise TypeError(f"a setting cannot be named {taken.pop()}")
        dataclass(frozen=True, init=False, kw_only=True)(cls)
        # `@dataclass(frozen=True)` on a subclass would raise if it had these methods of its own.
        del cls.__setattr__, cls.__delattr__

    def __init__(self, **given: Any) -> None:
        values = self.with_preset(given)
        for setting in fields(self):
            if (value := values.pop(setting.name, setting.default)) is MISSING:
                raise TypeError(f"the setting {setting.name} has no value")
            object.__setattr__(self, setting.name, value)
        if values:
            raise TypeError(f"unknown settings: {', '.join(values)}")

    @classmethod
    def with_preset(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the given values, completed by those of the preset that they name."""
        preset = dict(cls.presets.get(str(given.get("preset")), {}))
        if "steps" in given:
            preset.pop("epochs", None)
        return {**preset, **given}

    @classmethod
    def names(cls) -> list[str]:
        return [setting.name for setting in fields(cls)]

    def space(self) -> Space:
        """Return what a sweep searches unless its file says otherwise."""
        return {} if getattr(self, "preset", None) in self.presets else self.searched


def _refuse_change(settings: Settings, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"the setting {name} cannot be changed")


for _method in ("__setattr__", "__delattr__"):
    setattr(Settings, _method, _refuse_change)


class Training(Settings):
    """Settings of the training loop: AdamW on a one-cycle schedule."""

    steps: int = bounded(3000, ge=1)
    """Optimizer steps. The cost of training is thus the same for any amount of data."""
    epochs: int | None = bounded(None, ge=1)
    """Passes over the training scenes. If set, it takes the place of `steps`."""
    batch: int = bounded(32, ge=1)
    """Scenes in a step."""
    lr: float = bounded(6e-3, gt=0)
    """The peak learning rate."""
    weight_decay: float = bounded(0.02, ge=0)
    risk: Risk = "erm"
    """How the training domains' losses are combined."""
    penalty: float | None = bounded(None, ge=0)
    """λ of `irm` and `vrex`, by default 1, or the step of `groupdro`, by default 0.01."""

    size_weight: float = bounded(0.0, ge=0, le=1)
    """A scene counts as its number of agents to this power: at 0 as one, and at 1 as each agent."""

    def total_steps(self, scenes: int) -> int:
        return self.epochs * math.ceil(scenes / self.batch) if self.epochs else self.steps


class BackboneSettings(Training):
    """Settings of the default network, which GCRL, GRIN and their baselines share."""

    hidden: int = bounded(96, ge=8, le=4096)
    """The width of an encoder. A decoder is twice as wide."""
    k: int = bounded(20, ge=1, le=1000)
    """The K of the min-of-K loss."""
    guess: float = bounded(0.5, ge=0)
    """The weight of the first forecast's error in that loss. More improves the single forecast."""
    marginal_heads: bool = True
    """Learn a second set of K forecasts, for each agent alone. Otherwise one set serves both."""
    roughness: bool = True
    """Tell the network how rough each track is, from which it learns how much to smooth."""
    memory: bool = True
    """Learn to use a site's earlier tracks, if the training scenes are cut from recordings."""
    mixture: bool = True
    """Learn each forecast's probability and spread from the input."""
    size_weight: float = bounded(0.5, ge=0, le=1)
    hide_kinds: float = bounded(0.25, ge=0, le=1)
    """The share of scenes in which training hides the agents' kinds, if it has several."""
    mirror: bool = True
    """Train on mirrored scenes too."""
    zoom: float = bounded(2.0, ge=1)
    """Train on scenes that are scaled by up to this factor, in both directions. 1 turns it off."""
    jitter: float = bounded(0.3, ge=0)
    """The most noise that training adds to observed positions, in mean step lengths."""


BACKBONE_SPACE: Space = {
    "k": [10, 20, 30],
    "lr": Range(low=2e-3, high=2e-2, log=True),
    "hidden": [64, 96, 128],
    # Validation has no shift, and would reward turning off what only pays at a new site.
    "zoom": Range(low=1.25, high=2.5, log=True),
    "jitter": Range(low=0.1, high=0.5, log=True),
}
"""The settings of the default network that GCRL and GRIN search."""
