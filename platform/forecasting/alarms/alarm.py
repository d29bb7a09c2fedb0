"""What the detectors report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Alarm:
    """A change in a stream of tracks."""

    time: float
    """The stream's seconds when the change was noticed."""
    kind: str
    """One of "unit", "rate", "noise", "camera" and "flow"."""
    message: str
    """A sentence that gives the size of the change."""
    stale: bool
    """Whether tracks from before the change no longer fit, and should be forgotten."""
