"""Run a user's code, in any process, and find the model in it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory

from shiftlab.core.errors import ModelError, ShiftlabError, unknown
from shiftlab.models.catalog import Entry
from shiftlab.models.forecaster import Forecaster
from shiftlab.models.settings import Settings, Training
from shiftlab.plugins.code import Code
from shiftlab.plugins.guard import as_model_error, guarded

_folders: list[TemporaryDirectory[str]] = []
"""They last as long as the process, for tracebacks and for imports within functions."""


@cache
def entry_of(code: Code, guard: bool = True) -> Entry:
    """Only the contract test takes a model without its `guard`."""
    _folders.append(TemporaryDirectory(prefix="shiftlab-code-"))
    folder = Path(_folders[-1].name)
    for name, source in code.sources:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)
    spec = spec_from_file_location(f"shiftlab_own_{code.digest[:12]}", folder / code.file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    with as_model_error(folder, code.file), _first_in_line(folder):
        spec.loader.exec_module(module)
        found = getattr(module, code.name, None)
        if isinstance(found, type) and issubclass(found, Forecaster):
            return entry_for(guarded(found, folder, code.file) if guard else found)
    if found is None:
        names = (key for key, value in vars(module).items() if inspect.getmodule(value) is module)
        raise ShiftlabError(f"{code.file}: {unknown('class', code.name, names)}")
    raise ShiftlabError(f"{code.file}: {code.name} must be a subclass of shiftlab.Forecaster")


def entry_for(model: type[Forecaster]) -> Entry:
    settings = model.settings_class()
    if not (isinstance(settings, type) and issubclass(settings, Settings)):
        raise ModelError(f"The settings of {model.__name__} must subclass shiftlab.Training")
    missing = sorted(model.__abstractmethods__)
    missing += ["loss"] * (issubclass(settings, Training) and model.loss is Forecaster.loss)
    if missing:
        raise ModelError(f"{model.__name__} lacks the method {' and '.join(missing)}")
    return Entry(model, settings)


@contextmanager
def _first_in_line(folder: Path) -> Iterator[None]:
    """Import from a folder, though modules of the same names are loaded. Those come back after."""
    tops = {path.stem for path in folder.iterdir()}
    aside = {name: each for name, each in sys.modules.items() if name.partition(".")[0] in tops}
    for name in aside:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.path.append(str(folder))
        sys.modules.update(aside)
