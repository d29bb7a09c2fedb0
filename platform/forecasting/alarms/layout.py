"""Notice from where tracks start, run and end that the camera has moved."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shiftlab.envs.scenes import Floats
from shiftlab.forecasting.alarms.alarm import Alarm, camera_alarm
from shiftlab.forecasting.alarms.arrays import Points
from shiftlab.forecasting.alarms.samples import MIDDLE, Samples
from shiftlab.forecasting.alarms.traffic import WARM_UP, Traffic

RECENT, GUESSES = 72, 32
MAX_DEGREES = 50
RARE, COMMON = 0.1, 2.0
"""Soft bounds on the count of usual samples nearby. So no mix of the usual flows is evidence."""
EVIDENCE = 9
"""The log-likelihood ratio that raises an alarm."""
STRICT = 1.25
"""How much more a poor fit counts after a move. Where tracks go anywhere, none fits well."""
AGAINST = 0.3
"""The samples that fit worse after a move may cancel this share of the evidence. More of them
mean that the usual flows go on."""
SECONDS, IDLE_SECONDS = 7, 7
"""How long a move must last, and the time between searches while there is no sign of one."""


class _Move(NamedTuple):
    evidence: float
    shift: complex
    turn: complex
    gains: Floats
    """Of the samples since the likeliest onset, the latest first."""


@dataclass
class LayoutDetector:
    """Looks for a time since which the samples fit the usual ones only after a shift and a turn."""

    evidence: float = 0.0
    shift: complex = 0j
    turn: complex = 1 + 0j
    """With `shift`, the best move of the last search. The next one goes on from it."""
    searched: float = 0.0

    @property
    def suspects(self) -> bool:
        return self.evidence > EVIDENCE / 2

    def due(self, traffic: Traffic) -> bool:
        waited = traffic.clock > max(WARM_UP, self.searched + IDLE_SECONDS)
        return waited or self.evidence > EVIDENCE / 4

    def check(
        self, time: float, traffic: Traffic, unit: str, random: np.random.Generator
    ) -> Alarm | None:
        recent = traffic.recent[traffic.moves(traffic.recent)].thinned(RECENT)
        self.evidence, self.searched = 0.0, traffic.clock
        if len(traffic.layout) < 30 or len(recent) < 10:
            return None
        move = _Search(traffic, recent, random).run(self.shift, self.turn)
        self.shift, self.turn = move.shift, move.turn
        size = np.hypot(abs(move.shift), abs(move.turn - 1) * traffic.spread) / traffic.least_shift
        if size < 1 or -move.gains.clip(max=0).sum() > AGAINST * move.gains.clip(min=0).sum():
            return None
        self.evidence = move.evidence - 5 / float(size) ** 2  # flows drift a little by themselves
        if self.evidence < EVIDENCE or traffic.clock - recent.clock[-len(move.gains)] < SECONDS:
            return None
        return camera_alarm(time, move.shift, move.turn, unit)


class _Search:
    """A random search for the move, and its onset, that best explain the recent samples."""

    def __init__(self, traffic: Traffic, recent: Samples, random: np.random.Generator) -> None:
        self._traffic, self._recent, self._random = traffic, recent, random
        self._centre = traffic.layout.point.mean()
        self._weights = _independence(recent, 3 * traffic.width)[:, None]
        self._unmoved = self._fits(np.zeros(1, complex), np.ones(1, complex))
        # Some move fits well by chance if there are few usual tracks.
        known = traffic.layout.tracks()
        self._trust = known / (known + self._weights[::-1].cumsum(0) / 2)

    def run(self, shift: complex, turn: complex) -> _Move:
        """Try this move and some guesses. If the best is promising, try moves around it."""
        moves = [self._best(np.array([shift]), np.array([turn]))]
        for each in dict.fromkeys([1 + 0j, self._guess_turn()]):
            shifts = self._guess_shifts(each)
            moves.append(self._best(shifts, np.full(len(shifts), each)))
        move = max(moves, key=lambda move: move.evidence)
        for reach in (0.7, 0.25) if move.evidence > EVIDENCE / 3 else ():
            steps = self._random.normal(0, reach * self._traffic.width, (3, GUESSES))
            steps[:, 0] = 0
            angles = steps[2] / self._traffic.spread / 2 * (move.turn != 1)
            move = self._best(
                move.shift + steps[0] + 1j * steps[1], move.turn * np.exp(1j * angles)
            )
        return move

    def _fits(self, shifts: Points, turns: Points) -> Floats:
        """Return the log-likelihood [M, C] of each sample after each of these similar moves."""
        traffic, recent, centre = self._traffic, self._recent, self._centre
        points = centre + (recent.point[:, None] - centre - shifts) / turns
        turned = replace(recent, heading=recent.heading / turns[0])
        near = traffic.layout.count(turned, traffic.width, traffic.step, points)
        return np.asarray(self._weights * np.log((near + RARE) / (near + COMMON)))

    def _best(self, shifts: Points, turns: Points) -> _Move:
        gains = (STRICT * self._fits(shifts, turns) - self._unmoved)[::-1]
        # There are more far moves than near ones that could fit by chance.
        cost = np.log1p(abs(shifts / self._traffic.width / 4) ** 2)
        cost += 3 * (turns != 1) + 6 * abs(turns - 1)
        totals = gains.cumsum(0) * self._trust - cost
        last, best = np.unravel_index(totals.argmax(), totals.shape)
        shift, turn = complex(shifts[best]), complex(turns[best])
        return _Move(float(totals[last, best]), shift, turn, gains[: last + 1, best])

    def _guess_turn(self) -> complex:
        """Return the turn that best aligns the smoothed histograms of the headings."""
        headings = self._traffic.layout.heading, self._recent.heading[len(self._recent) // 2 :]
        degrees = (np.angle(each, deg=True).astype(int) % 360 for each in headings)
        old, new = np.fft.rfft([np.bincount(each, minlength=360) for each in degrees])
        match = np.fft.irfft(new * old.conj() * np.exp(-((np.arange(len(old)) / 15) ** 2)))
        angles = np.arange(-MAX_DEGREES, MAX_DEGREES + 1)
        angle = angles[match[angles].argmax()]
        return complex(np.exp(1j * np.radians(angle * (abs(angle) > 3))))

    def _guess_shifts(self, turn: complex) -> Points:
        """Return shifts that each take a usual sample to a late one of its role and heading."""
        usual, recent, centre = self._traffic.layout, self._recent, self._centre
        new = self._random.integers(len(recent) // 2, len(recent), 30 * GUESSES)
        old = self._random.integers(len(usual), size=len(new))
        alike = (recent.heading[new] / usual.heading[old] / turn).real > 0.95
        alike &= recent.role[new] == usual.role[old]
        edges_first = np.argsort(usual.role[old[alike]] == MIDDLE, kind="stable")[: GUESSES - 1]
        new, old = new[alike][edges_first], old[alike][edges_first]
        return np.append(recent.point[new] - centre - (usual.point[old] - centre) * turn, 0)


def _independence(samples: Samples, reach: float) -> Floats:
    """Return weights under which a group, or the middle of one track, counts about once."""
    near = abs(samples.point[:, None] - samples.point) < reach
    near &= samples.clock[:, None] == samples.clock
    near |= samples.track[:, None] == samples.track
    return np.asarray(1 / (near & (samples.role[:, None] == samples.role)).sum(1))
