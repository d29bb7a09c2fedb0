"""Importing a user's model, in any process, and wrapping its methods.

The wrappers pass copies of the inputs, so the model cannot change what other models are scored on.
Any exception, including `SystemExit`, becomes a `ModelError` with the user's file and line.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from importlib import invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shiftlab.core.errors import ModelError, ShiftlabError, unknown
from shiftlab.models.batch import Batch, Past
from shiftlab.models.catalog import Entry
from shiftlab.models.forecaster import Forecaster, LatentForecaster
from shiftlab.models.settings import Settings, Training
from shiftlab.plugins.code import Code
from shiftlab.plugins.outputs import SAMPLERS, forecast_error

_folders: list[TemporaryDirectory[str]] = []
"""Kept until the process exits, for tracebacks and for imports inside functions."""


@cache
def entry_of(code: Code, guard: bool = True) -> Entry:
    """Execute the code and return its model's entry. Only `check_model` turns off `guard`."""
    _folders.append(TemporaryDirectory(prefix="shiftlab-code-"))
    folder = Path(_folders[-1].name)
    for name, source in code.sources:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)
    spec = spec_from_file_location(f"shiftlab_own_{code.digest[:12]}", folder / code.file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    with as_model_error(folder, code.file), _import_first_from(folder):
        spec.loader.exec_module(module)
        found = getattr(module, code.name, None)
        if isinstance(found, type) and issubclass(found, Forecaster):
            return entry_for(_wrap(found, folder, code.file) if guard else found)
    if found is None:
        names = (key for key, value in vars(module).items() if inspect.getmodule(value) is module)
        raise ShiftlabError(f"{code.file}: {unknown('class', code.name, names)}")
    raise ShiftlabError(f"{code.file}: {code.name} must be a subclass of shiftlab.Forecaster")


def entry_for(model: type[Forecaster]) -> Entry:
    """Return a catalogue entry for a class, after checking its settings and methods."""
    settings = model.settings_class()
    if not (isinstance(settings, type) and issubclass(settings, Settings)):
        raise ModelError(f"The settings of {model.__name__} must subclass shiftlab.Training")
    missing = sorted(model.__abstractmethods__)
    missing += ["loss"] * (issubclass(settings, Training) and model.loss is Forecaster.loss)
    if missing:
        raise ModelError(f"{model.__name__} lacks the method {' and '.join(missing)}")
    return Entry(model, settings)


@contextmanager
def _import_first_from(folder: Path) -> Iterator[None]:
    """Let imports prefer a folder, even over loaded modules, which are restored afterwards."""
    tops = {path.stem for path in folder.iterdir()}
    hidden = {name: each for name, each in sys.modules.items() if name.partition(".")[0] in tops}
    for name in hidden:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.path.append(str(folder))
        sys.modules.update(hidden)


def _wrap(model: type[Forecaster], folder: Path, file: str) -> type[Forecaster]:
    """Return a subclass that wraps each method of the interface that the model overrides."""

    def wrap(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(self: Forecaster, *args: Any, **kwargs: Any) -> Any:
            kwargs = {key: _clone_input(value) for key, value in kwargs.items()}
            with as_model_error(folder, file):
                result = method(self, *map(_clone_input, args), **kwargs)
            if name == "__init__" and _has_weights_but_no_training(self):
                raise ModelError(
                    f"{model.__name__} has weights, but lacks the method loss. If they need no "
                    "training, give it a class Settings(shiftlab.Settings)"
                )
            if name in SAMPLERS and len(args) >= 2 and not self.training:
                sizes = args[1], len(args[0].positions), self.shape.predict
                if message := forecast_error(f"{file}: {name}", result, *sizes):
                    raise ModelError(message)
            return result

        return call

    methods = {
        name: wrap(name, method)
        for name in dir(LatentForecaster)
        if inspect.isfunction(method := inspect.getattr_static(model, name, None))
        if name == "__init__" or not name.startswith("_")
        if method is not getattr(Forecaster, name, None)
    }
    return type(model.__name__, (model,), methods | {"__module__": model.__module__})


@contextmanager
def as_model_error(folder: Path | None, file: str) -> Iterator[None]:
    """Raise exceptions as `ModelError`, naming the innermost line in `folder`, or else `file`."""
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


def _has_weights_but_no_training(model: Forecaster) -> bool:
    undeclared = model.settings_class() is Settings and not hasattr(model, "Settings")
    return undeclared and any(weight.requires_grad for weight in model.parameters())


def _clone_input(value: object) -> object:
    return value.clone() if isinstance(value, Past | Batch) else value
