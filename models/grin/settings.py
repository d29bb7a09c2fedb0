"""Settings of GRIN, with the published ones as a preset."""

from typing import ClassVar, Literal

from shiftlab.models.settings import (
    BACKBONE_SPACE,
    BackboneSettings,
    Presets,
    Range,
    Space,
    bounded,
)


class GrinSettings(BackboneSettings):
    preset: Literal["default", "paper"] = "default"
    """`paper` has the published networks, and changes the defaults below to the published ones."""
    steps: int = bounded(1500, ge=1)
    """Half of the usual, as a step rolls out a graph network and costs several times as much."""
    guess: float = bounded(0.1, ge=0)
    za_dim: int = bounded(16, ge=1, le=1024)
    """Dimensions of z_A, an agent's private intention."""
    zg_dim: int = bounded(8, ge=1, le=1024)
    """Dimensions of z_G, from which the relations between agents follow."""
    deterministic: Literal["none", "zg", "za", "both"] = "none"
    """Latents that are fixed at their prior's mean and have no KL term, as in the ablations."""
    loss: Literal["future", "sequence"] = "sequence"
    """Train the decoder on the future alone, or on the observed steps too."""
    beta: float = bounded(0.1, ge=0)
    """The weight of the ELBO beside the default's min-of-K distance."""
    posterior_draws: int = bounded(4, ge=1, le=1000)
    """The default's ELBO takes each scene's best of this many draws (Eq. 11). Each is a rollout."""
    neighbours: int | None = bounded(10, ge=1)
    """An agent gets messages from at most this many nearest others. With None, from all."""
    refresh: int | None = bounded(None, ge=1)
    """Infer the latents and the graph anew after this many forecast steps."""

    presets: ClassVar[Presets] = {
        "paper": {
            "za_dim": 2,
            "zg_dim": 2,
            "loss": "future",
            "neighbours": None,
            "hidden": 128,
            "k": 4,
            "epochs": 400,
            "batch": 128,
            "lr": 1e-3,
            "weight_decay": 0.0,
            "size_weight": 0.0,
        }
    }

    searched: ClassVar[Space] = {
        "za_dim": Range(low=4, high=32, log=True),
        "zg_dim": Range(low=2, high=16, log=True),
        "beta": Range(low=0.03, high=0.3, log=True),
        **BACKBONE_SPACE,
    }
