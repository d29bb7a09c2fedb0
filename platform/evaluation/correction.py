"""A linear correction of forecasts that is fitted online to a site's outcomes.

A network that was trained elsewhere does not know how far to trust this site's precedents, or how
much to smooth its tracks. So the error of its single forecast is regressed on a few vectors that
describe these. Each vector has one weight for both axes, so no direction is preferred.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftlab.envs.scenes import PRECEDENT_SCALARS, Floats, Names, as_complex
from shiftlab.envs.tracks.timeline import MAX_KINDS

INPUTS = 9
STANDING = 0.3
"""At this many paces a step, precedents count half. They say little about an agent that stands."""
RIDGE = 200.0
"""The penalty on the weights. It takes about a hundred outcomes to move them."""
MEMORY_OUTCOMES = 20_000
SMALL_ERROR = 0.5
"""An outcome is weighted by 1 / (its final error + this), which fits distances and not squares."""


def inputs_of(history: Floats, guess: Floats, precedents: Floats, pace: float) -> Floats:
    """Return [A, 1 + INPUTS, 2] in the data's unit: each agent's unit of length, and its inputs.

    Args:
        history: [A, O, 2]
        guess: [A, T, 2], the single forecast.
        precedents: See `Scenes.precedents`.
        pace: Their unit.
    """
    track, steps = as_complex(history), guess.shape[1]
    backs = np.minimum([1, 2, 3, track.shape[1]], track.shape[1] - 1)
    move, recent, drift, mean = ((track[:, -1:] - track[:, -1 - backs]) / backs).T
    unit = (pace + np.abs(drift)) / 2
    reach = as_complex(guess[:, -1]) - track[:, -1]
    own = 4 * move, steps * (move - drift), steps * (move - mean), reach - steps * move

    theirs = pace * precedents[..., :-PRECEDENT_SCALARS].astype(np.float64).view(np.complex128)
    offset, their_move, their_reach = theirs[..., 0], theirs[..., 1], steps * theirs[..., -1]
    squares = np.abs(offset / 3) ** 2 + np.abs(2 * (their_move - recent[:, None])) ** 2
    weights = precedents[..., -1] / (1 + squares / unit[:, None] ** 2) ** 2
    total = weights.sum(1)

    def average(values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((weights * values).sum(1) / (total + 0.1))

    further = their_reach - reach[:, None]
    ends = offset + further  # where they ended, seen from where the forecast ends
    spread = np.sqrt(average(np.abs(ends - average(ends)[:, None]) ** 2))
    agreement = 2 / (1 + spread / (2 * unit))
    site = (
        average(offset),
        average(their_reach - steps * their_move),
        average(their_reach - steps * recent[:, None]),
        average(further) * agreement,
        average(ends) * agreement * total / (total + 1),
    )
    moving = np.abs(drift) / (np.abs(drift) + STANDING * pace)
    inputs = np.column_stack([unit, *own, *(moving * each for each in site)])
    return np.stack([inputs.real, inputs.imag], axis=-1)


class Correction:
    """Ridge regression with one set of weights for each kind of agent and future step."""

    def __init__(self, predict: int) -> None:
        self._sums = {"": np.zeros((INPUTS, INPUTS + predict))}
        """By kind, the inputs' products with each other, and with the errors."""

    def __call__(self, inputs: Floats, kinds: Names) -> Floats:
        """Return what to add to the forecasts, [A, T, 2]."""
        shifts = np.zeros((len(inputs), self._sums[""].shape[1] - INPUTS, 2))
        for kind in self._sums.keys() & kinds.tolist():
            squares, products = np.hsplit(self._sums[kind], [INPUTS])
            weights = np.linalg.solve(squares + RIDGE * np.eye(INPUTS), products)
            shifts[kinds == kind] = weights.T @ inputs[kinds == kind, 1:]
        return shifts

    def update(self, inputs: Floats, kinds: Names, errors: Floats) -> None:
        """Learn from the errors [A, T, 2] of uncorrected forecasts."""
        table = as_complex(np.hstack([inputs[:, 1:], errors])) / inputs[:, 0, :1]
        for kind in np.unique(kinds).tolist():
            if kind in self._sums or len(self._sums) <= MAX_KINDS:
                rows = table[kinds == kind]
                weights = 1 / (np.abs(rows[:, -1]) + SMALL_ERROR)
                earlier = self._sums.get(kind, 0) * np.exp(-len(rows) / MEMORY_OUTCOMES)
                self._sums[kind] = earlier + ((rows[:, :INPUTS].conj().T * weights) @ rows).real

    def state(self) -> dict[str, NDArray[Any]]:
        return {json.dumps(kind): sums for kind, sums in self._sums.items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._sums = {json.loads(key): sums for key, sums in state.items()}
