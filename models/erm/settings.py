"""Settings of `erm`, `erm-screened` and `blind`."""

from typing import Literal

from shiftlab.models.settings import Backbone


class ErmSettings(Backbone):
    channels: Literal["all", "screened", "none"] = "all"
    """Which feature channels the model gets: all, those that pass GCRL's screen, or none."""
