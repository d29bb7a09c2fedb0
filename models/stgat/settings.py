"""Settings of `stgat`, `counterfactual`, `invariant` and `vrex`."""

from pydantic import Field

from shiftlab.models.settings import Training


class StgatSettings(Training):
    k: int = Field(20, ge=1, le=1000)
    """The K of the min-of-K loss."""
    noise: int = Field(16, ge=1, le=1024)
    """Dimensions of the noise, which all agents of a scene share."""
    counterfactual: bool = False
    """Subtract the decoder's state for a blanked history."""
    batch: int = Field(16, ge=1)
    weight_decay: float = Field(0.0, ge=0)
