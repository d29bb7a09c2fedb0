"""Settings of `modular`."""

from pydantic import Field

from shiftlab.models.settings import Risk, Training


class ModularSettings(Training):
    hidden: int = Field(64, ge=8, le=4096)
    """The width of the encoders and the decoder."""
    style_dim: int = Field(8, ge=1, le=1024)
    contrast: float = Field(1e-4, ge=0)
    """The weight of the contrastive loss on the style of example tracks."""
    risk: Risk = "irm"
    penalty: float | None = Field(0.01, ge=0)
    weight_decay: float = Field(0.0, ge=0)
