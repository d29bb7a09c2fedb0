"""Shiftlab: which forecaster survives a domain shift, and how little new data repairs the rest.

This folder is installed as `shiftlab`. In a checkout it also hides the standard library's
`platform` module. Imported under that name, it replaces itself with the real module, and sets that
module's search path so that `python -m platform.sweep` works.
"""

import sys
from types import ModuleType
from typing import TYPE_CHECKING

if __name__ == "platform":
    import os
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    _spec = PathFinder.find_spec("platform", [os.path.dirname(os.__file__)])
    if _spec is None or _spec.loader is None:
        raise ImportError("The standard library's platform module was not found")
    _standard = module_from_spec(_spec)
    _spec.loader.exec_module(_standard)
    _standard.__path__ = __path__
    sys.modules["platform"] = _standard

_EXPORTS = {
    "api.adapt": ["adapt"],
    "benchmark.run": ["bench"],
    "api.data": ["data"],
    "api.draw": ["draw"],
    "api.evaluate": ["evaluate"],
    "api.experiment": ["sweep", "train"],
    "api.identify": ["identify"],
    "api.predict": ["load"],
    "api.replay": ["replay"],
    "api.report": ["report"],
    "core.errors": ["DataError", "ShiftlabError"],
    "forecasting.predictor": ["Predictor"],
    "models.batch": ["Batch", "Past"],
    "models.forecast": ["Forecast"],
    "models.forecaster": ["Forecaster", "Loss", "Shape"],
    "models.settings": ["Range", "Settings", "Training"],
}

if TYPE_CHECKING:
    from shiftlab.api.adapt import adapt as adapt
    from shiftlab.api.data import data as data
    from shiftlab.api.draw import draw as draw
    from shiftlab.api.evaluate import evaluate as evaluate
    from shiftlab.api.experiment import sweep as sweep
    from shiftlab.api.experiment import train as train
    from shiftlab.api.identify import identify as identify
    from shiftlab.api.predict import load as load
    from shiftlab.api.replay import replay as replay
    from shiftlab.api.report import report as report
    from shiftlab.benchmark.run import bench as bench
    from shiftlab.core.errors import DataError as DataError
    from shiftlab.core.errors import ShiftlabError as ShiftlabError
    from shiftlab.forecasting.predictor import Predictor as Predictor
    from shiftlab.models.batch import Batch as Batch
    from shiftlab.models.batch import Past as Past
    from shiftlab.models.forecast import Forecast as Forecast
    from shiftlab.models.forecaster import Forecaster as Forecaster
    from shiftlab.models.forecaster import Loss as Loss
    from shiftlab.models.forecaster import Shape as Shape
    from shiftlab.models.settings import Range as Range
    from shiftlab.models.settings import Settings as Settings
    from shiftlab.models.settings import Training as Training
else:
    __all__ = sorted(name for names in _EXPORTS.values() for name in names)

    class _Package(ModuleType):
        def __setattr__(self, name, value):
            """Keep `import shiftlab.sweep` from replacing the function of that name."""
            if not (name in __all__ and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

    if __name__ != "platform":
        sys.modules[__name__].__class__ = _Package

    def __dir__():
        return __all__

    def __getattr__(name):
        """Import a name on first use, so that `import shiftlab` costs nothing."""
        from importlib import import_module

        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"shiftlab.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
