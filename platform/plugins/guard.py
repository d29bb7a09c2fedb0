"""What stands between Shiftlab and a user's model.

The model gets copies of its inputs, so it cannot change what other models are scored on. Whatever
it raises, `sys.exit` included, becomes one error that names its file and line.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

from shiftlab.core.errors import ModelError, ShiftlabError
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, LatentForecaster
from shiftlab.models.settings import Settings
from shiftlab.plugins.outputs import SAMPLERS, wrong_forecast


def guarded(model: type[Forecaster], folder: Path, file: str) -> type[Forecaster]:
    """Return a subclass that guards each method of the interface that the model overrides."""

    def guard(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(self: Forecaster, *given: Any, **named: Any) -> Any:
            copies, named = list(map(_copied, given)), {k: _copied(v) for k, v in named.items()}
            with as_model_error(folder, file):
                result = method(self, *copies, **named)
            if name == "__init__" and _would_stay_untrained(self):
                raise ModelError(
                    f"{model.__name__} has weights, but lacks the method loss. If they need no "
                    "training, give it a class Settings(shiftlab.Settings)"
                )
            if name in SAMPLERS and len(given) >= 2 and not self.training:
                sizes = given[1], len(given[0].positions), self.shape.predict
                if fault := wrong_forecast(f"{file}: {name}", result, *sizes):
                    raise ModelError(fault)
            return result

        return call

    own = {
        name: guard(name, method)
        for name in dir(LatentForecaster)
        if inspect.isfunction(method := inspect.getattr_static(model, name, None))
        if name == "__init__" or not name.startswith("_")
        if method is not getattr(Forecaster, name, None)
    }
    return type(model.__name__, (model,), own | {"__module__": model.__module__})


@contextmanager
def as_model_error(folder: Path | None, file: str) -> Iterator[None]:
    """Name the last line of the code in `folder` that an error came through, or else `file`."""
    try:
        yield
    except ShiftlabError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if folder and Path(each.filename).is_relative_to(folder)]
        where = f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else file
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        if isinstance(error, SystemExit):
            cause = f"the model called sys.exit({'' if error.code is None else repr(error.code)})"
        raise ModelError(f"{where}: {cause}") from error


def _would_stay_untrained(model: Forecaster) -> bool:
    undeclared = model.settings_class() is Settings and not hasattr(model, "Settings")
    return undeclared and any(weight.requires_grad for weight in model.parameters())


def _copied(value: object) -> object:
    return value.clone() if isinstance(value, Past | Batch) else value
