"""Settings of GCRL, with the published ones as a preset."""

from typing import ClassVar, Literal

from shiftlab.models.settings import (
    BACKBONE_SPACE,
    BackboneSettings,
    Presets,
    Range,
    Space,
    bounded,
)


class GcrlSettings(BackboneSettings):
    preset: Literal["default", "paper"] = "default"
    """`paper` has the published networks, and changes the defaults below to the published ones."""
    z_dim: int = bounded(16, ge=2, le=1024)
    """Dimensions of Z, the latent that is the same in every domain."""
    s_dim: int = bounded(16, ge=2, le=1024)
    """Dimensions of S, the latent that varies with the domain."""
    components: int = bounded(5, ge=1, le=1000)
    """Components of the mixture prior on S."""
    objective: Literal["decoupled", "coupled"] = "decoupled"
    draws: int = bounded(1, ge=1, le=1000)
    """M, the draws of (s, z) that estimate the objective."""
    beta: float = bounded(0.01, ge=0)
    """The weight of the reconstruction and prior terms. At 1, the latents tend to collapse."""
    style: float = bounded(0.0, ge=0)
    """The weight of a term that clusters S by training domain. The paper uses no domain labels."""

    presets: ClassVar[Presets] = {
        "paper": {
            "z_dim": 8,
            "s_dim": 8,
            "objective": "coupled",
            "draws": 10,
            "beta": 1.0,
            "epochs": 300,
            "batch": 64,
            "lr": 1e-3,
            "weight_decay": 0.0,
            "size_weight": 0.0,
        }
    }

    searched: ClassVar[Space] = {
        "z_dim": Range(low=4, high=32, log=True),
        "s_dim": Range(low=4, high=32, log=True),
        "components": Range(low=2, high=8),
        "beta": Range(low=1e-3, high=0.1, log=True),
        **BACKBONE_SPACE,
    }
