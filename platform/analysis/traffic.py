"""How much traffic a site needs, from the paired errors of a replay over time.

The gain is the share by which learning lowers the error. After t seconds it is modelled as
`limit * t / (t + half)`. This rises more slowly at the end than an exponential, so it errs on the
side of recording longer. Windows overlap, so noise is estimated from blocks of consecutive ones.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np
from scipy import special

from shiftlab.envs.scenes import Floats, Ints

MOST = 0.8
"""The share of a gain that counts as most of it."""
BLOCK_SECONDS, BLOCK_WINDOWS, MIN_BLOCKS = 20, 40, 6
"""A block is at least this long and this large, and an estimate takes this many."""
RISE = 0.1
"""A gain that has surely risen by this share since the second quarter has not levelled off."""
SMALL_GAIN = 0.03
"""A gain that is surely under this is not worth a longer recording."""


class Finding(Enum):
    TOO_SHORT = auto()
    WORSE = auto()
    NO_GAIN = auto()
    UNCLEAR = auto()
    """The gain is within the noise, which could hide a useful one."""
    IMPROVING = auto()
    MAYBE_LEVEL = auto()
    """There is a gain, and the noise hides whether it still grows."""
    LEVEL = auto()


@dataclass(frozen=True)
class TrafficNeed:
    finding: Finding
    gain: float = np.nan
    """In the later half of the blocks."""
    gain_interval: tuple[float, float] = np.nan, np.nan
    seconds: float = np.nan
    """Until the fitted gain has `MOST` of its value at the end of the recording."""
    seconds_interval: tuple[float, float] = np.nan, np.nan

    @classmethod
    def of(cls, ends: Floats, windows: Floats, frozen: Floats, learning: Floats) -> Self:
        """Estimate it from the mean errors without and with learning, in intervals of time.

        All four arrays have an entry for each interval. The intervals are 95% confidence intervals.
        """
        block = _blocks(ends, windows)
        if (count := block.max(initial=-1) + 1) < MIN_BLOCKS:
            return cls(Finding.TOO_SHORT)
        members = block == np.arange(count)[:, None]
        errors, saved = members @ (windows * frozen), members @ (windows * (frozen - learning))
        gain, (low, high) = _ratio(saved[count // 2 :], errors[count // 2 :])
        if not low > 0:
            finding = Finding.UNCLEAR if high > SMALL_GAIN else Finding.NO_GAIN
            return cls(Finding.WORSE if high < 0 else finding, gain, (low, high))

        middles, duration = ends - np.diff(ends, prepend=0) / 2, ends[-1]
        halves = np.geomspace(1, 100 * duration, 2000)
        shapes = members @ (
            (windows * frozen)[:, None] * middles[:, None] / (middles[:, None] + halves)
        )
        best, least, most = halves[_fits(shapes, saved, errors)]
        finding = Finding.MAYBE_LEVEL
        quarter = slice(count // 4, count // 2)
        earlier, (_, at_most) = _ratio(saved[quarter], errors[quarter])
        has_risen = at_most < low and earlier < (1 - RISE) * gain
        if duration / (duration + most) >= MOST and not has_risen:
            finding = Finding.LEVEL
        elif duration / (duration + least) < MOST:
            finding = Finding.IMPROVING

        def until_most(half: float) -> float:
            return float(MOST * half * duration / (half + (1 - MOST) * duration))

        return cls(
            finding, gain, (low, high), until_most(best), (until_most(least), until_most(most))
        )


def _blocks(ends: Floats, windows: Floats) -> Ints:
    """Return each interval's block. An unfinished last block joins the one before it."""
    blocks, count, start, size = [], 0, 0.0, 0.0
    for end, more in zip(ends, windows, strict=True):
        blocks.append(count)
        size += more
        if end - start >= 0.95 * BLOCK_SECONDS and size >= BLOCK_WINDOWS:
            count, start, size = count + 1, end, 0.0
    return np.minimum(np.array(blocks, np.int64), count - 1)


def _ratio(above: Floats, below: Floats) -> tuple[float, tuple[float, float]]:
    """Return the ratio of two sums over blocks, and its interval by the delta method."""
    count, total = len(above), max(float(below.sum()), 1e-300)
    ratio = float(above.sum() / total)
    error = np.std(above - ratio * below, ddof=1) * np.sqrt(count) / total
    margin = float(special.stdtrit(count - 1, 0.975) * error)
    return ratio, (ratio - margin, ratio + margin)


def _fits(shapes: Floats, values: Floats, variances: Floats) -> list[int]:
    """Fit a multiple of each of the `shapes` [B, S] to values [B], by weighted least squares.

    Return the best shape, and the first and the last that an F test does not reject.
    """
    weights = 1 / np.maximum(variances, 1e-300)
    factors = (weights * values) @ shapes / (weights @ shapes**2)
    squares = weights @ (values[:, None] - factors * shapes) ** 2
    freedom = len(values) - 2
    limit = squares.min() * (1 + special.fdtri(1, freedom, 0.95) / freedom)
    plausible = np.flatnonzero(squares <= limit)
    return [int(squares.argmin()), plausible[0], plausible[-1]]
