"""The lengths at which a search trains, and how many trials reach each."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from shiftlab.models.settings import Range, Settings, Space, Training

MIN_STEPS = {27: 100, 9: 200, 3: 200}
"""By divisor, the fewest steps worth ranking by. The shortest only has to find what is far off."""
LR_EXPONENT = 1 / 3
"""The best learning rate falls with about this power of the length, so a short training gets more.

Otherwise it would favour rates that are too high for the full length.
"""
MAX_REDUCTION = 6
"""At least one in this many trials is promoted to the next length."""


@dataclass(frozen=True)
class Rungs:
    divisors: tuple[int, ...]
    """Of the full length, from the shortest training to 1."""

    @classmethod
    def of(cls, settings: Settings, space: Space, trials: int, early_stopping: bool) -> Self:
        """Take the short lengths that are long enough to tell, and that there are trials for."""
        short: list[int] = []
        if early_stopping and isinstance(settings, Training):
            key = "epochs" if settings.epochs else "steps"
            span = space.get(key, [getattr(settings, key)])
            length = span.low if isinstance(span, Range) else min(n or 0 for n in span)
            short = [
                d for d in MIN_STEPS if length // d >= (1 if settings.epochs else MIN_STEPS[d])
            ]
        return cls((*(divisor for divisor in short if 2 * divisor < 3 * trials), 1))

    @property
    def default_trials(self) -> int:
        """Many where a trial costs at most a ninth of a training, and else few."""
        return 27 if self.divisors[0] >= 9 else 8

    def counts(self, trials: int) -> dict[int, int]:
        """Return by divisor how many trials are trained, which falls geometrically to one.

        >>> Rungs((27, 9, 3, 1)).counts(27), Rungs((9, 3, 1)).counts(100)
        ({27: 27, 9: 9, 3: 3, 1: 1}, {9: 100, 3: 17, 1: 3})
        """
        rate = min(trials ** (1 / max(len(self.divisors) - 1, 1)), MAX_REDUCTION)
        return {d: math.ceil(trials / rate**i - 1e-9) for i, d in enumerate(self.divisors)}

    def trainings(self, trials: int) -> Counter[int]:
        """Return `counts` with the defaults, which are trained at every length."""
        return Counter({d: min(count + 1, trials) for d, count in self.counts(trials).items()})


def shortened(settings: dict[str, Any], divisor: int) -> dict[str, Any]:
    """Return the settings of a training with 1 / `divisor` of the length."""
    if divisor == 1:
        return settings
    key = "epochs" if settings.get("epochs") else "steps"
    lr = settings["lr"] * divisor**LR_EXPONENT
    return settings | {key: max(1, settings[key] // divisor), "lr": lr}
