"""What GRIN needs of its networks, and the part of the conditional VAE that all of them share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Loss, Posterior, Shape
from shiftlab.models.grin.settings import GrinSettings
from shiftlab.models.layers.graph import Graph

Gaussians = dict[str, Posterior]
"""Over the intention `za` and the relation latent `zg`."""
Draws = dict[str, Tensor]
"""K values [A, K, D] of each latent."""


@dataclass(frozen=True)
class Encoded:
    """An encoded past, with all that the decoder needs."""

    past: Past
    graph: Graph
    prior: Gaussians
    """p(z | past)"""

    def means(self, k: int) -> Draws:
        """Return k copies of each prior's mean."""
        return {name: prior.mean[:, None].expand(-1, k, -1) for name, prior in self.prior.items()}


class Networks[E: Encoded](nn.Module, ABC):
    """An encoder that yields the prior and the posterior, and a decoder with its likelihood."""

    signed: bool
    """See `Relations.signed`."""
    uses_site_memory = False

    def __init__(self, settings: GrinSettings, shape: Shape) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape
        fixed = settings.deterministic
        self.random = [name for name in ("za", "zg") if fixed not in (name, "both")]

    @abstractmethod
    def encode(self, past: Past) -> E:
        """Encode the past, and compute the prior (Eq. 4)."""

    @abstractmethod
    def infer(self, encoded: E, batch: Batch) -> Gaussians:
        """Return q(z | past, future) (Eq. 1-3)."""

    @abstractmethod
    def relations(self, graph: Graph, zg: Tensor) -> Tensor:
        """Map z_G [A, K, D] to a weight on each edge, [E, K, heads] (Eq. 5)."""

    @abstractmethod
    def decode(self, encoded: E, z: Draws) -> Tensor:
        """Roll out positions and velocities [A, K, T, 4], in the past's frame (Eq. 6, 7, 12)."""

    @abstractmethod
    def nll(self, encoded: E, forecasts: Tensor, batch: Batch) -> Tensor:
        """Return -log p(future | z, past), [A, K], given positions [A, K, T, 2] (Eq. 9)."""

    @abstractmethod
    def loss(self, batch: Batch) -> Loss:
        """Return what training minimises (Eq. 8, 11)."""

    @abstractmethod
    def mechanism(self) -> list[nn.Module]:
        """Return the parts that turn latents into motion, which hold in every domain."""

    def diverse(self, encoded: E, k: int, by_agent: bool = False) -> Draws:
        """Return k values of the latents whose futures are a diverse set."""
        return self.draw(encoded, k)

    def mixture(self, encoded: E, paths: Tensor, own: Callable[[], Tensor]) -> Forecast:
        """Give paths their probabilities and scales. `own` returns the diverse set by agent."""
        return Forecast(paths)

    def draw(self, encoded: E, k: int, posterior: Gaussians | None = None) -> Draws:
        """Draw k values, by default from the prior. A deterministic latent is the prior's mean."""
        gaussians = posterior or encoded.prior
        drawn = {name: gaussians[name].draw(k, encoded.past)[0] for name in self.random}
        return encoded.means(k) | drawn

    def kl_divergence(self, encoded: E, posterior: Gaussians) -> Tensor:
        """Return KL(q ‖ p) for each agent, [A] (Eq. 10)."""
        terms = (posterior[name].kl_divergence(encoded.prior[name]) for name in self.random)
        return sum(terms, torch.zeros_like(encoded.past.origin[:, 0]))

    def negative_elbo(self, batch: Batch, k: int) -> Tensor:
        """Return k estimates for each agent, [A, k] (Eq. 8)."""
        encoded = self.encode(batch.past)
        posterior = self.infer(encoded, batch)
        forecasts = self.decode(encoded, self.draw(encoded, k, posterior))[..., :2]
        kl = self.kl_divergence(encoded, posterior)
        return self.nll(encoded, forecasts, batch) + kl[:, None]
