"""One model's entry in a sweep file: fixed settings, and settings to search."""

import math
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import MISSING, asdict, dataclass, fields, replace
from functools import cached_property
from keyword import iskeyword
from typing import Any, Self

from pydantic import BaseModel, Field

from shiftlab.config.checking import check, check_settings
from shiftlab.config.rungs import Rungs
from shiftlab.config.search import MAX_TRIALS, Search
from shiftlab.config.selection import SelectionRule
from shiftlab.config.space import Dimension, count_of, nearest_allowed
from shiftlab.core.errors import ShiftlabError, unknown
from shiftlab.models.catalog import MODELS, Entry, kind_of
from shiftlab.models.settings import Range, Settings, Space, Training
from shiftlab.plugins.code import Code

Values = dict[str, Any]


class _Budget(BaseModel):
    trials: int | None = Field(ge=0, le=MAX_TRIALS)


@dataclass(frozen=True)
class ModelPlan:
    """One model of an experiment: its settings, its search space and its number of trials."""

    name: str
    kind: str
    """Its name in the catalogue, or the path of the user's class inside a run."""
    settings: Settings
    """With searched settings at their initial values. The first trial and `train` use these."""
    space: Space
    trials: int
    code: Code | None = None
    """The source of a user's model. None if the plan was read from a run."""

    @classmethod
    def of(
        cls, name: str, own: Values, shared: Values, search: Search, stored: bool = False
    ) -> Self:
        """Resolve a model's `own` entry on top of the `shared` section `training`.

        If the entry was `stored` in a run, no user code runs to validate it.
        """
        kind, entry, code = _identify(name, own, stored)
        section, given = f"models.{name}", {key: own[key] for key in own if key != "model"}
        trials = check(_Budget, {"trials": given.pop("trials", search.trials)}, section).trials
        for key, value in entry.implied.items():
            if given.get(key, value) != value:
                raise ShiftlabError(f"{section}.{key}: {name} always has {key}: {value}")
        with _guard(code):  # a user's settings may have methods of their own
            settings, space = _resolve(entry, given, shared, section, custom=bool(code))
        if trials is None:
            possible = Rungs.of(settings, space, MAX_TRIALS, search.early_stopping)
            trials = MAX_TRIALS if search.minutes else possible.default_trials
        searched = bool(space and trials)
        return cls(name, kind, settings, space if searched else {}, trials if searched else 0, code)

    @property
    def trainable(self) -> bool:
        return isinstance(self.settings, Training)

    @cached_property
    def budget(self) -> int:
        """The number of trials, or of all possible settings if that is less."""
        return int(min(self.trials, math.prod(map(count_of, self.space.values()))))

    def rungs(self, search: Search) -> Rungs:
        return Rungs.of(self.settings, self.space, self.budget, search.early_stopping)

    @property
    def defaults(self) -> Values:
        """The searched settings at their initial values."""
        return {key: getattr(self.settings, key) for key in self.space}

    @cached_property
    def rule(self) -> SelectionRule:
        return SelectionRule.of(self.name)

    @property
    def base_name(self) -> str:
        """Its name without the suffix of the selection rule."""
        return self.name.removesuffix(f"-{self.rule.name}")

    def code_reference(self) -> dict[str, str]:
        """Return the key `model` of a user's model, relative to the run folder, or nothing."""
        return {} if self.kind in MODELS else {"model": self.kind}

    def resolved(self) -> dict[str, Any]:
        """Return the model's entry with every default written out."""
        space = {key: _dump_dimension(dimension) for key, dimension in self.space.items()}
        return {**self.code_reference(), **asdict(self.settings), **space, "trials": self.trials}


def builtin_kind(name: str, section: str = "models") -> str:
    """Return the built-in model that a name starts with, or raise `ShiftlabError`."""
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


def _identify(name: str, given: Values, stored: bool) -> tuple[str, Entry, Code | None]:
    """Return a model's kind, its catalogue entry, and its code if it is a user's."""
    if "model" not in given:
        entry = MODELS[kind := builtin_kind(name)]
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
        return str(given["model"]), Entry("", _stored_settings_class(given)), None
    from shiftlab.plugins.loading import entry_of

    code = Code.read(given["model"])
    return str(code), entry_of(code), code


def _guard(code: Code | None) -> AbstractContextManager[None]:
    if code is None:
        return nullcontext()
    from shiftlab.plugins.loading import as_model_error

    return as_model_error(None, code.file)


def _resolve(
    entry: Entry, own: Values, shared: Values, section: str, custom: bool
) -> tuple[Settings, Space]:
    """Return a model's initial settings and its search space."""
    kind = entry.settings
    if required := [each.name for each in fields(kind) if each.default is MISSING]:
        raise ShiftlabError(f"{section}: the setting {required[0]} needs a default in its class")
    inherited = {key: value for key, value in shared.items() if key in kind.names()}
    if "steps" in own:
        inherited.pop("epochs", None)
    check_settings(kind, _fixed(inherited), "training")
    given = {**inherited, **own, **entry.implied}
    fixed = _fixed(given)
    defaults = check_settings(kind, fixed, section)

    space = dict(defaults.space())
    if custom and isinstance(defaults, Training) and kind.searched is Settings.searched:
        space = {"lr": Range(low=defaults.lr / 10, high=defaults.lr * 3, log=True)}
    space = {
        key: _parse_dimension(kind, key, _dump_dimension(each), section) if custom else each
        for key, each in space.items()
        if key not in given
    }
    for key in [key for key in given if key not in fixed]:
        space[key] = _parse_dimension(kind, key, given[key], section if key in own else "training")
    initial = {
        key: nearest_allowed(each, getattr(defaults, key, None)) for key, each in space.items()
    }
    settings = check_settings(kind, fixed | initial, section)
    for key, value in asdict(settings).items():
        if type(value) not in (bool, int, float, str, type(None)) or key in ("model", "trials"):
            raise ShiftlabError(
                f"{section}.{key}: a setting must be a number, a word, a flag or None, and "
                "cannot be named model or trials"
            )
    return settings, space


def _stored_settings_class(given: Values) -> type[Settings]:
    """Return a class for the stored settings of a user's model, without running its code."""
    base = Training if given.keys() >= {"steps", "batch", "lr"} else Settings
    own = [key for key in given if key not in (*base.names(), "model", "trials")]
    own = [key for key in own if key.isidentifier() and not (iskeyword(key) or key[0] == "_")]
    namespace = {"__annotations__": dict.fromkeys(own, Any), **dict.fromkeys(own)}
    return type("Stored", (base,), namespace)


def _dump_dimension(dimension: Dimension) -> dict[str, Any] | list[Any]:
    return asdict(dimension) if isinstance(dimension, Range) else dimension


def _fixed(values: Values) -> Values:
    return {key: value for key, value in values.items() if not isinstance(value, list | dict)}


def _parse_dimension(settings: type[Settings], key: str, given: Any, section: str) -> Dimension:
    """Validate choices or a range, and convert their values to the setting's type."""

    def typed(value: Any) -> Any:
        return getattr(check_settings(settings, {key: value}, section), key)

    if key == "preset":
        raise ShiftlabError(f"{section}.preset: cannot be searched. List one model for each preset")
    if isinstance(given, dict):
        dimension = check_settings(Range, given, f"{section}.{key}")
        return replace(dimension, low=typed(dimension.low), high=typed(dimension.high))
    if not given:
        raise ShiftlabError(f"{section}.{key}: the list of choices is empty")
    return list(dict.fromkeys(map(typed, given)))
