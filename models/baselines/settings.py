"""Settings of the baselines, in a module of their own so that checking them needs no torch."""

from shiftlab.models.settings import BackboneSettings, ChannelMode, Risk, Training, bounded


class ErmSettings(BackboneSettings):
    channels: ChannelMode = "all"
    """Which feature channels the model gets: all, those that pass GCRL's screen, or none."""


class Baseline(Training):
    weight_decay: float = bounded(0.0, ge=0)


class StgatSettings(Baseline):
    k: int = bounded(20, ge=1, le=1000)
    """The K of the min-of-K loss."""
    noise: int = bounded(16, ge=1, le=1024)
    """Dimensions of the noise, which all agents of a scene share."""
    counterfactual: bool = False
    """Subtract the decoder's state for a blanked history."""
    batch: int = bounded(16, ge=1)


class ModularSettings(Baseline):
    hidden: int = bounded(64, ge=8, le=4096)
    """The width of the encoders and the decoder."""
    style_dim: int = bounded(8, ge=1, le=1024)
    contrast: float = bounded(1e-4, ge=0)
    """The weight of the contrastive loss on the style of example tracks."""
    risk: Risk = "irm"
    penalty: float | None = bounded(0.01, ge=0)


class GraphBaseline(Baseline):
    hidden: int = bounded(32, ge=8, le=4096)
    neighbours: int = bounded(10, ge=1, le=1000)
    """An agent gets messages from at most this many nearest others."""
    history: int = bounded(100, ge=2)
    """The model reads at most this many observed steps."""
    batch: int = bounded(16, ge=1)


class NriSettings(GraphBaseline):
    types: int = bounded(2, ge=2, le=16)
    """Kinds of edges."""
    burn_in: int = bounded(0, ge=0)
    """Observed steps that a recurrent decoder reads first. With none, the decoder has no memory."""
    windows: int = bounded(2, ge=1)
    """Windows of `predict` steps on which the decoder trains: the future, and those before it."""


class DnriSettings(NriSettings):
    windows: int = bounded(1, ge=1, le=1)
    history: int = bounded(20, ge=2)


class FqaSettings(GraphBaseline):
    decisions: int = bounded(8, ge=1, le=256)
    """Fuzzy decisions about each pair of agents."""
    history: int = bounded(10, ge=2)


class SocialGanSettings(GraphBaseline):
    history: int = bounded(10, ge=2)
    k: int = bounded(20, ge=1, le=1000)
    """The K of the min-of-K loss."""
    noise: int = bounded(8, ge=1, le=1024)
    """Dimensions of the noise, which all agents of a scene share."""
    adversarial: float = bounded(0.1, ge=0)
    """The weight of the adversarial term in the generator's loss."""
