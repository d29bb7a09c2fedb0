"""A run's `settings.yaml`. Edits are rejected, because they would invalidate the results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from shiftlab.config.experiment import Experiment
from shiftlab.config.reading import read_yaml
from shiftlab.core.errors import USER_ERRORS, DamagedRun, ShiftlabError
from shiftlab.envs.readers.options import with_paths

SETTINGS = "settings.yaml"
REQUIRED_KEYS = ("name", "data", "models", "baselines", "seeds")
MAX_BYTES = 2**26
"""The file lists every default and path, so it can be far larger than its sweep file."""

Values = dict[str, Any]


def read_settings(
    path: Path,
    recorded: Values | None,
    find: Callable[[str], str],
    migrated: Callable[[Values], Values],
) -> Experiment:
    """Read the file and compare it with `recorded`. Paths may change, and budgets may rise."""
    try:
        values = read_yaml(path, MAX_BYTES)
        keys = [key for key in REQUIRED_KEYS if key not in values]
        if recorded and not keys:
            keys = changed_settings(migrated(recorded), without_paths(migrated(values)))
        if keys:
            raise ShiftlabError(
                f"it differs from what the run was made with in {', '.join(keys[:4])}"
            )
        return Experiment.of(change_paths(migrated(values), find), stored=True)
    except (*USER_ERRORS, OSError, TypeError, ValueError, AttributeError) as error:
        raise DamagedRun(
            f"{path} was edited or is damaged: {error}. Restore it. "
            "For other settings, start a new run"
        ) from None


def as_yaml(values: Values) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def change_paths(values: Values, change: Callable[[str], str]) -> Values:
    data = values.get("data")
    return values | {"data": with_paths(data, change)} if isinstance(data, dict) else values


def without_paths(values: Values) -> Values:
    return change_paths(values, lambda _: "")


def changed_settings(stored: Values, asked: Values) -> list[str]:
    """Return the dotted keys that differ. A larger budget or more seeds are no change."""
    models = dict(stored["models"])
    for name in models.keys() & asked["models"].keys():
        if 0 < models[name]["trials"] < asked["models"][name].get("trials", 0):
            models[name] = models[name] | {"trials": asked["models"][name]["trials"]}
    seeds = max(stored["seeds"], asked["seeds"])
    keys = differences(stored | {"models": models, "seeds": seeds}, asked)
    before, now = (values.get("search", {}).get("minutes") for values in (stored, asked))
    shorter = before and now and now < before
    return [key for key in keys if key != "search.minutes" or shorter]


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Return the dotted keys whose values differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [key]
    return [
        found
        for name in old | new
        for found in differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    ]
