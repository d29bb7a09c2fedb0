"""Settings of the baselines. They stand apart so that a sweep file is checked without torch."""

from pydantic import Field

from shiftlab.models.settings import Risk, Training


class Baseline(Training):
    weight_decay: float = Field(0.0, ge=0)


class StgatSettings(Baseline):
    k: int = Field(20, ge=1, le=1000)
    """The K of the min-of-K loss."""
    noise: int = Field(16, ge=1, le=1024)
    """Dimensions of the noise, which all agents of a scene share."""
    counterfactual: bool = False
    """Subtract the decoder's state for a blanked history."""
    batch: int = Field(16, ge=1)


class ModularSettings(Baseline):
    hidden: int = Field(64, ge=8, le=4096)
    """The width of the encoders and the decoder."""
    style_dim: int = Field(8, ge=1, le=1024)
    contrast: float = Field(1e-4, ge=0)
    """The weight of the contrastive loss on the style of example tracks."""
    risk: Risk = "irm"
    penalty: float | None = Field(0.01, ge=0)


class GraphBaseline(Baseline):
    hidden: int = Field(32, ge=8, le=4096)
    neighbours: int = Field(10, ge=1, le=1000)
    """An agent listens to at most this many nearest others."""
    history: int = Field(100, ge=2)
    """The model reads at most this many observed steps."""
    batch: int = Field(16, ge=1)


class NriSettings(GraphBaseline):
    types: int = Field(2, ge=2, le=16)
    """Kinds of edges."""
    burn_in: int = Field(0, ge=0)
    """Observed steps that a recurrent decoder reads first. With none, the decoder has no memory."""
    windows: int = Field(2, ge=1)
    """Stretches of `predict` steps on which the decoder trains: the future, and those before it."""


class DnriSettings(NriSettings):
    windows: int = Field(1, ge=1, le=1)
    history: int = Field(20, ge=2)


class FqaSettings(GraphBaseline):
    decisions: int = Field(8, ge=1, le=256)
    """Fuzzy decisions about each pair of agents."""
    history: int = Field(10, ge=2)


class SocialGanSettings(GraphBaseline):
    history: int = Field(10, ge=2)
    k: int = Field(20, ge=1, le=1000)
    """The K of the min-of-K loss."""
    noise: int = Field(8, ge=1, le=1024)
    """Dimensions of the noise, which all agents of a scene share."""
    adversarial: float = Field(0.1, ge=0)
    """The weight of the discriminator's verdict in the generator's loss."""
