"""Shiftlab: which forecaster survives a domain shift, and how little new data repairs the rest.

This folder is installed as `shiftlab`. In a checkout it also hides the standard library's
`platform` module, so under that name it hands over to the real module, and only adds itself as
a place to find `python -m platform.sweep`.
"""

import sys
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

__all__ = ["adapt", "draw", "evaluate", "identify", "report", "sweep", "train"]

if TYPE_CHECKING:
    from shiftlab.commands.adapt import adapt
    from shiftlab.commands.draw import draw
    from shiftlab.commands.evaluate import evaluate
    from shiftlab.commands.experiment import sweep, train
    from shiftlab.commands.identify import identify
    from shiftlab.commands.report import report
else:

    def __getattr__(name):
        """Import a verb on first use, so that `import shiftlab` costs nothing."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        module = "experiment" if name in ("sweep", "train") else name
        return getattr(import_module(f"shiftlab.commands.{module}"), name)
