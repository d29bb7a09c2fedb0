"""One model's entry in a sweep file: fixed settings, and settings to search."""

from __future__ import annotations

import re
from dataclasses import MISSING, asdict, dataclass, fields, replace
from functools import cached_property
from keyword import iskeyword
from typing import Any

from pydantic import BaseModel, Field

from shiftlab.config.checking import check, check_settings
from shiftlab.config.selection import SelectionRule
from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.models.catalog import MODELS, Entry, kind_of
from shiftlab.models.settings import Range, Settings, Space, Training
from shiftlab.plugins.code import Code

MOST_TRIALS = 100_000


class _Budget(BaseModel):
    trials: int = Field(ge=0, le=MOST_TRIALS)


@dataclass(frozen=True)
class ModelPlan:
    """What an experiment does with one model."""

    name: str
    kind: str
    """Its name in the catalogue, or where a run keeps the user's class."""
    settings: Settings
    """With searched settings at their starting values. The first trial and `train` use these."""
    space: Space
    trials: int
    code: Code | None = None
    """Of a user's own model, unless the plan was read from a run."""

    @classmethod
    def of(
        cls,
        name: str,
        own: dict[str, Any],
        shared: dict[str, Any],
        trials: int,
        stored: bool = False,
    ) -> ModelPlan:
        """Resolve a model's `own` entry on top of the `shared` section.

        If the entry is `stored` in a run, no code is run to check it.
        """
        kind, entry, code = _identify(name, own, stored)
        if code is None:
            return cls._resolved(name, kind, entry, None, own, shared, trials)
        from shiftlab.plugins.guard import as_model_error

        with as_model_error(None, code.file):  # its settings may have methods of their own
            return cls._resolved(name, kind, entry, code, own, shared, trials)

    @classmethod
    def _resolved(
        cls,
        name: str,
        kind: str,
        entry: Entry,
        code: Code | None,
        own: dict[str, Any],
        shared: dict[str, Any],
        trials: int,
    ) -> ModelPlan:
        section, given = f"models.{name}", dict(own)
        given.pop("model", None)
        trials = check(_Budget, {"trials": given.pop("trials", trials)}, section).trials
        inherited = {k: v for k, v in shared.items() if k in entry.settings.names()}
        if "steps" in given:
            inherited.pop("epochs", None)
        for key, value in entry.implied.items():
            if given.get(key, value) != value:
                raise ShiftlabError(f"{section}.{key}: {name} always has {key}: {value}")
        required = [each.name for each in fields(entry.settings) if each.default is MISSING]
        if required:
            raise ShiftlabError(
                f"{section}: the setting {required[0]} needs a default in its class"
            )
        check_settings(entry.settings, _fixed(inherited), "training")
        given = {**inherited, **given, **entry.implied}
        fixed = _fixed(given)
        defaults = check_settings(entry.settings, fixed, section)

        usual = dict(defaults.space())
        if code and isinstance(defaults, Training) and entry.settings.searched is Settings.searched:
            usual = {"lr": Range(low=defaults.lr / 10, high=defaults.lr * 3, log=True)}
        space = {
            key: span if not code else _span(entry.settings, key, _written(span), section)
            for key, span in usual.items()
            if key not in given
        }
        for key in [key for key in given if key not in fixed]:
            where = section if key in own else "training"
            space[key] = _span(entry.settings, key, given[key], where)
        starts = {key: _start(span, getattr(defaults, key, None)) for key, span in space.items()}
        settings = check_settings(entry.settings, {**fixed, **starts}, section)
        for key, value in asdict(settings).items():
            if type(value) not in (bool, int, float, str, type(None)) or key in ("model", "trials"):
                raise ShiftlabError(
                    f"{section}.{key}: a setting must be a number, a word, a flag or None, and "
                    "cannot be named model or trials"
                )
        searched = bool(space and trials)
        return cls(name, kind, settings, space if searched else {}, trials if searched else 0, code)

    @property
    def trainable(self) -> bool:
        return isinstance(self.settings, Training)

    @cached_property
    def rule(self) -> SelectionRule:
        return SelectionRule.of(self.name)

    @property
    def base_name(self) -> str:
        """Its name without the rule, which it shares with the same model under other rules."""
        return self.name.removesuffix(f"-{self.rule.name}")

    def origin(self) -> dict[str, str]:
        """Return the key that names a user's own model, from within a run folder."""
        return {} if self.kind in MODELS else {"model": self.kind}

    def resolved(self) -> dict[str, Any]:
        """Return an entry that means the same, with nothing left to defaults."""
        spans = {key: _written(span) for key, span in self.space.items()}
        return {**self.origin(), **asdict(self.settings), **spans, "trials": self.trials}


def kind_named(name: str, section: str = "models") -> str:
    kind = kind_of(name)
    if kind is None:
        raise ShiftlabError(f"{section}: {unknown('model', name, MODELS)}. Your own: FILE.py:CLASS")
    check_name(name, section)
    return kind


def check_name(name: str, section: str = "models") -> None:
    if name.startswith(".") or not re.fullmatch(r"[a-z0-9_.-]{1,60}", name):
        raise ShiftlabError(
            f"{section}: the name {name!r} may only have up to 60 small letters, digits, _ . and -"
        )


def _identify(name: str, given: dict[str, Any], stored: bool) -> tuple[str, Entry, Code | None]:
    if "model" not in given:
        entry = MODELS[kind := kind_named(name)]
        number = re.match(r"-(\d+(\.\d+)?)(-|$)", name.removeprefix(kind))
        if number and "risk" in entry.implied:  # as in invariant-3
            entry = replace(entry, implied={**entry.implied, "penalty": float(number[1])})
        return kind, entry, None
    check_name(name)
    if name in MODELS:
        raise ShiftlabError(
            f"models: {name} is a built-in model. Write NAME: {{model: FILE.py:CLASS}}"
        )
    if stored:
        return str(given["model"]), Entry("", _stand_in(given)), None
    from shiftlab.plugins.importing import entry_of

    code = Code.read(given["model"])
    return str(code), entry_of(code), code


def _stand_in(given: dict[str, Any]) -> type[Settings]:
    """Return a class for the stored settings of a user's model, whose code has not been run."""
    base = Training if given.keys() >= {"steps", "batch", "lr"} else Settings
    own = [key for key in given if key not in (*base.names(), "model", "trials")]
    own = [key for key in own if key.isidentifier() and not (iskeyword(key) or key[0] == "_")]
    namespace = {"__annotations__": dict.fromkeys(own, Any), **dict.fromkeys(own)}
    return type("Stored", (base,), namespace)


def _written(span: Range | list[Any]) -> dict[str, Any] | list[Any]:
    return asdict(span) if isinstance(span, Range) else span


def _fixed(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not isinstance(value, list | dict)}


def _span(settings: type[Settings], key: str, given: Any, section: str) -> Range | list[Any]:
    """Check choices or a range, and give their values the setting's own type."""

    def typed(value: Any) -> Any:
        return getattr(check_settings(settings, {key: value}, section), key)

    if key == "preset":
        raise ShiftlabError(f"{section}.preset: cannot be searched. List one model for each preset")
    if isinstance(given, dict):
        span = check_settings(Range, given, f"{section}.{key}")
        return replace(span, low=typed(span.low), high=typed(span.high))
    if not given:
        raise ShiftlabError(f"{section}.{key}: the list of choices is empty")
    return list(dict.fromkeys(map(typed, given)))


def _start(span: Range | list[Any], default: Any) -> Any:
    if isinstance(span, Range):
        return span.low if default is None else min(max(default, span.low), span.high)
    return default if default in span else span[0]
