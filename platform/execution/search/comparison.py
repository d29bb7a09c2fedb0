"""Whether a trial beats the defaults by more than the noise of seeds and scenes."""

from statistics import fmean

import numpy as np

from shiftlab.metrics.significance import welch_margin
from shiftlab.storage.choices import Comparison
from shiftlab.storage.trials import Trial

LEVEL = 0.9
"""Of a two-sided interval. A trial that is no better thus passes a test in 5% of cases."""


def compare(trial: Trial, defaults: Trial) -> Comparison:
    """Compare two trials over the seeds with which both were trained at full length.

    Seeds are not paired, as other settings draw other initial weights. Scenes are.
    """
    pairs = list(zip(trial.full_trainings(), defaults.full_trainings(), strict=False))
    own, theirs = [a.score for a, _ in pairs], [b.score for _, b in pairs]
    samples = [own, theirs] if len(pairs) > 1 else []
    if blocks := [np.subtract(b.blocks, a.blocks) for a, b in pairs if a.blocks and b.blocks]:
        samples.append(np.mean(blocks, axis=0).tolist())
    scale = abs(fmean(theirs)) or 1.0
    gain, margin = fmean(theirs) - fmean(own), welch_margin(samples, LEVEL)
    return Comparison(trial.number, len(pairs), gain / scale, margin / scale)
