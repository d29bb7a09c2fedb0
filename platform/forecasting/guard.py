"""Notice when a site memory makes forecasts worse, whatever the cause."""

from dataclasses import dataclass

import numpy as np

from shiftlab.envs.scenes import Floats

EVERY = 3
"""One moment in so many is also forecast without the memory."""
ALLOWANCE, LIMIT = 0.03, 8.0
MEMORY_OUTCOMES = 200


@dataclass
class HarmTest:
    """A CUSUM test on the final error with the memory, minus that without it."""

    evidence: float = 0.0
    usual_error: float = 0.0
    outcomes: int = 0

    def update(self, with_memory: Floats, without: Floats) -> bool:
        """Take the final errors [A] of one moment, and tell whether harm is now evident."""
        if not len(without):
            return False
        self.outcomes = min(self.outcomes + len(without), MEMORY_OUTCOMES)
        share = min(len(without) / self.outcomes, 1)
        self.usual_error += share * (float(without.mean()) - self.usual_error)
        excess = ((with_memory - without) / (self.usual_error or 1)).clip(-1, 1) - ALLOWANCE
        # Agents of one moment err together, so many of them count as their square root.
        self.evidence = max(0.0, self.evidence + float(excess.sum() / np.sqrt(len(excess))))
        return self.evidence > LIMIT
