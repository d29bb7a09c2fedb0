"""Where a model's regions hold fewer or more of the true end points than they should."""

import math
from typing import NamedTuple

from shiftlab.analysis.estimates import MISSING
from shiftlab.analysis.results import Results
from shiftlab.analysis.slices import by_kind, by_place, errors_in
from shiftlab.metrics.groups import REPLAY
from shiftlab.metrics.regions import COVERED, COVERED_ERROR
from shiftlab.uncertainty.coverage import COVERAGE

TOLERANCE = 0.03
"""A coverage that is within this of its target is right."""
STANDARD_ERRORS = 2


class Coverage(NamedTuple):
    """The share of end points that a model's regions hold in one place, or for one kind there."""

    label: str
    share: float
    error: float
    """Its standard error, from the test scenes and the seeds."""
    replayed: float
    """The share under the replay protocol, or NaN."""

    @property
    def is_off(self) -> bool:
        return abs(self.share - COVERAGE) > TOLERANCE

    @property
    def fails(self) -> bool:
        """Whether it is off by more than noise."""
        return self.is_off and abs(self.share - COVERAGE) > STANDARD_ERRORS * self.error

    @property
    def is_repaired(self) -> bool:
        return self.replayed >= COVERAGE - TOLERANCE


def coverages(results: Results, model: str) -> list[Coverage]:
    """Return a model's coverages in the valid domains, those furthest from the target first."""
    scores, domains = results.scores[results.scores.model == model], results.valid_domains
    if not (scores.metric == COVERED).any():
        return []
    slices = [*by_place(results, domains), *by_kind(results, scores, domains)]
    shares, errors, replayed = (
        errors_in(scores, name, slices).get(model, {})
        for name in (COVERED, COVERED_ERROR, REPLAY.name(COVERED))
    )
    found = [
        Coverage(
            each.label,
            share.mean,
            math.hypot(errors.get(each, MISSING).mean, share.error),
            replayed.get(each, MISSING).mean,
        )
        for each, share in shares.items()
        if math.isfinite(share.mean)
    ]
    return sorted(found, key=lambda each: -abs(each.share - COVERAGE))
