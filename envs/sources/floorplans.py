"""Simulated sites with doors and obstacles: train on some, and test on new ones."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from shiftlab.core.validators import OneOrMore
from shiftlab.envs.dataset import DataSplits
from shiftlab.envs.sources.base import Source
from shiftlab.envs.sources.recorded_splits import recorded_splits
from shiftlab.envs.sources.site_data import STEP_SECONDS, SiteRecording
from shiftlab.envs.tracks.timeline import Timeline
from shiftlab.envs.tracks.windows import WindowSpec

VALIDATION_SHARE = 0.2
STEPS_PER_PERSON = 60
"""About how long a person stays."""
MAX_POINTS = 50_000_000

SiteNumbers = Annotated[
    tuple[Annotated[int, Field(ge=0, le=10**9)], ...],
    OneOrMore,
    Field(min_length=1, max_length=100),
]


class FloorPlans(Source):
    """Each site is a domain, with one continuous recording. Its number seeds its floor plan."""

    source: str = "floorplans"
    train: SiteNumbers = (1, 2, 3, 4, 5, 6, 7, 8)
    test: SiteNumbers = (9, 10)
    minutes: float = Field(10, ge=1, le=1440)
    """The length of each recording."""
    arrivals: float = Field(20, ge=1, le=100)
    """People who enter a site in a minute."""
    stride: int = Field(1, ge=1, le=10**6)
    """Steps between the starts of two scenes."""
    seed: int = Field(0, ge=0)
    """Seeds the traffic."""

    @model_validator(mode="after")
    def _distinct_and_small_enough(self) -> Self:
        sites = self.train + self.test
        if repeated := [site for site in sites if sites.count(site) > 1]:
            raise ValueError(f"site {repeated[0]} is given twice in train and test")
        steps = len(sites) * self.minutes * self.arrivals * STEPS_PER_PERSON
        if (points := steps * max(1, (self.observe + self.predict) / self.stride)) > MAX_POINTS:
            raise ValueError(
                f"the scenes would hold about {points:,.0f} positions, over the limit of "
                f"{MAX_POINTS:,}. Use fewer sites, minutes or arrivals, or a longer stride"
            )
        return self

    def splits(self) -> DataSplits:
        cut = (1 - VALIDATION_SHARE) * self.minutes * 60 / STEP_SECONDS
        trained, tested = (list(map(self._timeline, own)) for own in (self.train, self.test))
        return recorded_splits(
            {each.tracks.name: [SiteRecording(each, cut).split()] for each in trained},
            {each.tracks.name: [each] for each in tested},
            WindowSpec(self.observe, self.predict, stride=self.stride, partial=self.partial),
        )

    def _timeline(self, site: int) -> Timeline:
        from shiftlab.envs.simulators.traffic import record

        traffic = record(site, self.seed, self.minutes, 1 / STEP_SECONDS, arrivals=self.arrivals)
        return Timeline.of(traffic.tracks)
