"""One model's entry in a sweep file: fixed settings, and settings to search."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from shiftlab.config.checking import check, unknown
from shiftlab.errors import ShiftlabError
from shiftlab.models.catalog import MODELS, kind_of
from shiftlab.models.settings import Range, Settings, Space, Training

MOST_TRIALS = 100_000


class _Budget(BaseModel):
    trials: int = Field(ge=0, le=MOST_TRIALS)


@dataclass(frozen=True)
class ModelPlan:
    """What an experiment does with one model."""

    name: str
    kind: str
    """Its name in the catalogue."""
    settings: Settings
    """With searched settings at their starting values. The first trial and `train` use these."""
    space: Space
    trials: int

    @classmethod
    def of(cls, name: str, own: dict[str, Any], shared: dict[str, Any], trials: int) -> ModelPlan:
        """Resolve a model's `own` entry on top of the `shared` section."""
        kind, section = kind_named(name), f"models.{name}"
        entry, given = MODELS[kind], dict(own)
        trials = check(_Budget, {"trials": given.pop("trials", trials)}, section).trials
        inherited = {k: v for k, v in shared.items() if k in entry.settings.model_fields}
        if "steps" in given:
            inherited.pop("epochs", None)
        for key, value in entry.implied.items():
            if given.get(key, value) != value:
                raise ShiftlabError(f"{section}.{key}: {kind} always has {key}: {value}")
        check(entry.settings, _fixed(inherited), "training")
        given = {**inherited, **given, **entry.implied}
        fixed = _fixed(given)
        defaults = check(entry.settings, fixed, section)

        space = {key: span for key, span in defaults.space().items() if key not in given}
        for key in [key for key in given if key not in fixed]:
            where = section if key in own else "training"
            space[key] = _span(entry.settings, key, given[key], where)
        starts = {key: _start(span, getattr(defaults, key)) for key, span in space.items()}
        settings = check(entry.settings, {**fixed, **starts}, section)
        searched = bool(space and trials)
        return cls(name, kind, settings, space if searched else {}, trials if searched else 0)

    @property
    def trainable(self) -> bool:
        return isinstance(self.settings, Training)

    def resolved(self) -> dict[str, Any]:
        """Return an entry that means the same, with nothing left to defaults."""
        spans = {k: s.model_dump() if isinstance(s, Range) else s for k, s in self.space.items()}
        return {**self.settings.model_dump(), **spans, "trials": self.trials}


def kind_named(name: str, section: str = "models") -> str:
    kind = kind_of(name)
    if kind is None:
        raise ShiftlabError(f"{section}: {unknown('model', name, MODELS)}")
    if not re.fullmatch(r"[a-z0-9_.-]{1,60}", name):
        raise ShiftlabError(
            f"{section}: the name {name!r} may only have up to 60 small letters, digits, _ . and -"
        )
    return kind


def _fixed(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not isinstance(value, list | dict)}


def _span(settings: type[Settings], key: str, given: Any, section: str) -> Range | list[Any]:
    """Check choices or a range, and give their values the setting's own type."""

    def typed(value: Any) -> Any:
        return getattr(check(settings, {key: value}, section), key)

    if key == "preset":
        raise ShiftlabError(f"{section}.preset: cannot be searched. List one model for each preset")
    if isinstance(given, dict):
        span = check(Range, given, f"{section}.{key}")
        return span.model_copy(update={"low": typed(span.low), "high": typed(span.high)})
    if not given:
        raise ShiftlabError(f"{section}.{key}: the list of choices is empty")
    return list(dict.fromkeys(map(typed, given)))


def _start(span: Range | list[Any], default: Any) -> Any:
    if isinstance(span, Range):
        return span.low if default is None else min(max(default, span.low), span.high)
    return default if default in span else span[0]
