"""Groups of agents that metrics are also given for, as in `ade@1:kind=car` or `fde:history=2`."""

import re
from typing import NamedTuple, Self

KIND, HISTORY, PROTOCOL = "kind", "history", "protocol"
UNKNOWN = "unknown"
"""The kind of the agents whose file names none."""
AGENTS = "agents"
"""Takes the place of a metric in the row that counts a group's agents."""
SINGLE_LENGTHS = 8
"""Histories of up to this many sightings each have a group. Longer ones share theirs."""


class Group(NamedTuple):
    """Agents of one kind, or with so many sightings in their observed steps."""

    by: str
    value: str

    @classmethod
    def of_history(cls, least: int, most: int) -> Self:
        return cls(HISTORY, str(least) if least == most else f"{least}-{most}")

    @classmethod
    def parse(cls, name: str) -> tuple[str, Self]:
        """Split a name in `results.csv` into its scorer and its group.

        >>> Group.parse("ade@1:kind=car"), Group.parse("ade") == ("ade", EVERYONE)
        (('ade@1', Group(by='kind', value='car')), True)
        """
        found = re.fullmatch(
            rf"([^:]+(?::{PROTOCOL}=\w+)?):({KIND}|{HISTORY}|{PROTOCOL})=(.*)", name, re.DOTALL
        )
        return (found[1], cls(found[2], found[3])) if found else (name, cls("", ""))

    def name(self, scorer: object) -> str:
        """Return the name in `results.csv` of a scorer in this group."""
        return f"{scorer}:{self.by}={self.value}" if self.by else str(scorer)


EVERYONE = Group("", "")
REPLAY = Group(PROTOCOL, "replay")
"""All scored agents, forecast by a model that learns from the recording as it plays."""


def history_bins(observe: int) -> list[tuple[int, int]]:
    """Return the least and most sightings of each group of partial histories.

    >>> history_bins(4), history_bins(30)[-3:]
    ([(1, 1), (2, 2), (3, 3)], [(8, 8), (9, 16), (17, 29)])
    """
    bins, least = [], 1
    while least < observe:
        most = least if least <= SINGLE_LENGTHS else 2 * (least - 1)
        bins.append((least, min(most, observe - 1)))
        least = most + 1
    return bins
