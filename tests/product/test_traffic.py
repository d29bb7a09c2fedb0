"""How much traffic a site needs, on simulated gains whose curves are known."""

from collections import Counter

import numpy as np
import pytest

from shiftlab.analysis.traffic import Finding, TrafficNeed


def needs(gain, minutes, noise=0.02, repeats=100):
    """Estimate from points of 10 s, whose noise is shared with the next point."""
    rng, ends = np.random.default_rng(0), 10.0 * np.arange(1, 6 * minutes + 1)
    for _ in range(repeats):
        frozen, shocks = rng.lognormal(0, 0.2, len(ends)), rng.normal(0, noise, len(ends) + 1)
        learning = frozen * (1 - gain(ends - 5) + shocks[1:] + 0.3 * shocks[:-1])
        yield TrafficNeed.of(ends, rng.integers(50, 200, len(ends)), frozen, learning)


@pytest.mark.parametrize(
    ("gain", "minutes", "noise", "finding"),
    [
        (lambda t: 0 * t, 20, 0.02, Finding.NO_GAIN),
        (lambda t: 0 * t, 5, 0.3, Finding.UNCLEAR),
        (lambda t: 0 * t - 0.05, 10, 0.02, Finding.WORSE),
        (lambda t: 0.2 * t / 600, 10, 0.02, Finding.IMPROVING),
        (lambda t: 0.04 * np.log1p(t / 20), 60, 0.02, Finding.MAYBE_LEVEL),
        (lambda t: 0.2 * -np.expm1(-t / 40), 10, 0.02, Finding.LEVEL),
        (lambda t: 0 * t + 0.2, 1, 0.02, Finding.TOO_SHORT),
    ],
)
def test_the_finding_is_mostly_the_true_one(gain, minutes, noise, finding):
    assert Counter(each.finding for each in needs(gain, minutes, noise, 40))[finding] >= 32


def test_the_intervals_contain_the_true_gain_and_time():
    times = np.arange(0.5, 900)
    gains = 0.2 * times / (times + 30)
    time, gain = times[np.argmax(gains >= 0.8 * gains[-1])], gains[440:].mean()
    found = list(needs(lambda t: 0.2 * t / (t + 30), 15))
    assert np.median([each.seconds for each in found]) == pytest.approx(time, rel=0.1)
    for true, name in ((time, "seconds_interval"), (gain, "gain_interval")):
        low, high = np.transpose([getattr(each, name) for each in found])
        assert np.mean((low <= true) & (true <= high)) > 0.85
        assert np.median(high / low) < 2
