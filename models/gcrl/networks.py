"""What GCRL needs of its networks, and the default ones.

A latent [A, M, D] is M draws of z and s, side by side, for each agent.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import torch
from torch import Tensor, nn

from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Posterior, Shape
from shiftlab.models.gcrl.settings import GcrlSettings
from shiftlab.models.layers.agent_frame import AgentFrameTransform, Translation, View
from shiftlab.models.layers.backbone import Heads, MotionEncoder
from shiftlab.models.layers.mlp import mlp
from shiftlab.models.losses import summed_distance


class Networks(nn.Module, ABC):
    """Two encoders and two decoders, with the likelihoods that go with them."""

    transform: AgentFrameTransform | Translation
    z_encoder: nn.Module
    s_encoder: nn.Module
    past_decoder: nn.Module
    future_decoder: nn.Module
    heads: int
    """How many futures one latent decodes to."""

    @abstractmethod
    def encode(self, view: View) -> dict[str, Posterior]:
        """Return q(z|x) and q(s|x), named `z` and `s`."""

    @abstractmethod
    def reconstruct(self, latent: Tensor, view: View) -> Tensor:
        """Return the observed moves [A, M, O, 2] as the past decoder reconstructs them."""

    @abstractmethod
    def forecast(self, latent: Tensor, view: View) -> Tensor:
        """Return futures [A, M * heads, T, 2]."""

    @abstractmethod
    def log_likelihood(self, forecasts: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        """Return log p(y|x, s, z), [A, M], of the steps in the mask [A, T]."""

    @abstractmethod
    def min_of_k(self, latent: Tensor, view: View, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the prediction loss [A] of the decoupled objective, and the futures."""

    def sample(self, posterior: Posterior, view: View, k: int) -> Tensor:
        """Return k independent futures [A, k, T, 2]."""
        return self.forecast(posterior.draw(k, view.past)[0], view)

    def diverse(self, posterior: Posterior, view: View, k: int, by_agent: bool = False) -> Tensor:
        """Return k diverse futures [A, k, T, 2]."""
        return self.sample(posterior, view, k)

    def mixture(self, posterior: Posterior, view: View, k: int, by_agent: bool) -> Forecast:
        """See `Forecaster.mixture`."""
        return Forecast(view.frame.to_scene(self.diverse(posterior, view, k, by_agent)))


class DefaultNetworks(Networks):
    """The default backbone, with two encoders.

    Channels that vary by domain and the earlier tracks of the site reach only S.
    """

    future_decoder: Heads

    def __init__(self, settings: GcrlSettings, shape: Shape) -> None:
        super().__init__()
        hidden, latent = settings.hidden, settings.z_dim + settings.s_dim
        self.heads = settings.k
        self.transform = AgentFrameTransform(settings, shape, "screened")
        self.z_encoder = MotionEncoder(
            shape, self.transform.stable_width, hidden, 2 * settings.z_dim
        )
        self.s_encoder = MotionEncoder(
            shape, self.transform.width, hidden, 2 * settings.s_dim, self.transform.uses_site_memory
        )
        self.past_decoder = mlp(latent, hidden, 2 * shape.observe)
        if settings.objective == "coupled":  # which trains one set of heads, as a mixture
            settings = replace(settings, marginal_heads=False, mixture=False)
        self.future_decoder = Heads(settings, shape, latent)
        for encoder in (self.z_encoder, self.s_encoder):
            # Posteriors start narrow, so that the decoders learn to use the latents.
            encoder.get_parameter("out.2.bias").data.chunk(2)[1].fill_(-3)

    def encode(self, view: View) -> dict[str, Posterior]:
        both = torch.cat([view.stable, view.shifting], dim=1)
        z, s = self.z_encoder(view, view.stable), self.s_encoder(view, both)
        return {"z": _bounded(z), "s": _bounded(s)}

    def reconstruct(self, latent: Tensor, view: View) -> Tensor:
        return torch.unflatten(self.past_decoder(latent), -1, (-1, 2))

    def forecast(self, latent: Tensor, view: View) -> Tensor:
        forecasts: Tensor = self.future_decoder(latent, view)
        return forecasts

    def log_likelihood(self, forecasts: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        """A mixture over the heads, in which each step has the density exp(-distance) / 2π."""
        normaliser = mask.sum(1, keepdim=True) * math.log(math.tau)
        errors = summed_distance(forecasts, target[:, None], mask) + normaliser
        log_weights = self.future_decoder.head_logits.log_softmax(0)
        return (log_weights - errors.view(len(errors), -1, self.heads)).logsumexp(-1)

    def min_of_k(self, latent: Tensor, view: View, target: Tensor) -> tuple[Tensor, Tensor]:
        return self.future_decoder.loss(latent, view, target)

    def sample(self, posterior: Posterior, view: View, k: int) -> Tensor:
        return self.future_decoder.sample(posterior.draw(k, view.past)[0], view, k)

    def diverse(self, posterior: Posterior, view: View, k: int, by_agent: bool = False) -> Tensor:
        return self.future_decoder.diverse(posterior.mean[:, None], view, k, by_agent)

    def mixture(self, posterior: Posterior, view: View, k: int, by_agent: bool) -> Forecast:
        return self.future_decoder.mixture(posterior.mean[:, None], view, k, by_agent)


def _bounded(encoded: Tensor) -> Posterior:
    """Keep standard deviations under 1, or one outlier's latent could make the loss explode."""
    mean, raw = encoded.chunk(2, dim=1)
    return Posterior(mean, nn.functional.logsigmoid(raw))
