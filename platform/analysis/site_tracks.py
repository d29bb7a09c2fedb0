"""What a sweep's scores under the replay protocol say: the worth of a site's own tracks."""

from collections.abc import Iterable
from statistics import fmean

import pandas as pd

from shiftlab.analysis.estimates import Estimate
from shiftlab.analysis.replays import ERROR
from shiftlab.analysis.results import Results
from shiftlab.analysis.slices import Slice, by_place, errors_in
from shiftlab.metrics.groups import REPLAY
from shiftlab.storage.scores import KEY

SITE_TRACKS = "The site's tracks"
SAME = 5e-4
"""A relative change under this is rounding."""


def replayed_domains(scores: pd.DataFrame, domains: Iterable[str]) -> list[str]:
    replayed = set(scores.domain[scores.metric == REPLAY.name(ERROR)])
    return [domain for domain in domains if domain in replayed]


def paired(scores: pd.DataFrame, metric: str, where: Slice) -> dict[str, tuple[Estimate, Estimate]]:
    """Return each model's metric without and with the site's tracks, over the same seeds."""
    rows = scores[scores.domain.isin(where.domains)]
    rows = rows.merge(rows.loc[rows.metric == REPLAY.name(metric), KEY])
    slices = where, where._replace(group=REPLAY)
    found = errors_in(rows, metric, slices).items()
    return {m: (row[slices[0]], row[slices[1]]) for m, row in found if len(row) == len(slices)}


def change(without: float, learned: float) -> float:
    """Return the relative change, which is 0 if it is only rounding."""
    share = (learned - without) / max(without, 1e-300)
    return 0.0 if abs(share) < SAME else share


def site_tracks_finding(results: Results, model: str) -> str:
    """Say how a site's tracks change a model's error, or else that of the best that uses them."""
    places = by_place(results, replayed_domains(results.scores, results.valid_domains))
    found = {place.label: paired(results.scores, ERROR, place) for place in places}
    pairs = {
        name: {place: (own[name][0].mean, own[name][1].mean) for place, own in found.items()}
        for name in results.candidates
        if found and all(name in own for own in found.values())
    }
    learners = {m: own for m, own in pairs.items() if any(change(*p) for p in own.values())}
    if not learners:
        return ""
    if model not in learners:
        model = min(learners, key=lambda m: fmean(learned for _, learned in learners[m].values()))
    without, learned = map(fmean, zip(*learners[model].values(), strict=True))
    changes = {place: change(*pair) for place, pair in learners[model].items()}
    least = max(changes, key=changes.__getitem__)
    where = f"in the mean of {len(changes)} places, and by {changes[least]:+z.1%} at worst, in "
    return (
        f"Learning from a site's earlier tracks changes the single FDE of {model} from "
        f"{without:#.3g} to {learned:#.3g} {results.unit}, by {change(without, learned):+z.1%} "
        f"{where if len(changes) > 1 else 'in '}{least}. The ranking leaves this out."
    )
