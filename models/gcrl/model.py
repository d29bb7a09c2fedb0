"""GCRL: the past x and the future y come from an invariant latent z and a variant latent s.

With M draws from q(z|x) q(s|x), the reconstruction and prior terms of draw m are

    b_m = log p(x|s_m, z_m) + log p(s_m) / q(s_m|x) + log p(z_m) / q(z_m|x).

The coupled objective weights them by w_m = softmax_m log p(y|x, s_m, z_m):

    log mean_m p(y|x, s_m, z_m) + β Σ_m w_m b_m.

The decoupled one is β mean_m b_m minus a min-of-K prediction loss. The paper has β = 1.
With `style`, either also rewards an s that identifies its training domain.
"""

import math

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import LatentForecaster, Loss, Posterior, Shape, TuningBudget
from shiftlab.models.gcrl.networks import DefaultNetworks, Networks
from shiftlab.models.gcrl.paper import PaperNetworks
from shiftlab.models.gcrl.prior import DomainCentres, FlowPrior, log_normal
from shiftlab.models.gcrl.settings import GcrlSettings
from shiftlab.models.layers.agent_frame import AgentFrameTransform


class Gcrl(LatentForecaster):
    settings: GcrlSettings
    tuning_budgets = {**LatentForecaster.tuning_budgets, "mixture": TuningBudget(40, 0.05)}  # noqa: RUF012
    default_among = ("default", "all")

    def __init__(self, settings: GcrlSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        paper = settings.preset == "paper"
        self.networks: Networks = (PaperNetworks if paper else DefaultNetworks)(settings, shape)
        self.z_prior = FlowPrior(settings.z_dim)
        self.s_prior = FlowPrior(settings.s_dim, settings.components, learn_components=not paper)
        self.styles = DomainCentres(shape.domains, settings.s_dim) if settings.style else None

    def loss(self, batch: Batch) -> Loss:
        settings, networks, past = self.settings, self.networks, batch.past
        view, target = networks.transform.training_view(batch)
        posterior = _joined(networks.encode(view))
        latent, noise = posterior.draw(settings.draws, past)

        z, s = latent.split([settings.z_dim, settings.s_dim], dim=-1)
        error = networks.reconstruct(latent, view) - view.moves[:, None]
        log_past = -error.square().sum((2, 3)) - self.shape.observe * math.log(math.pi)
        log_q = log_normal(noise, posterior.log_std[:, None])
        terms = log_past + self.s_prior(s) + self.z_prior(z) - log_q

        if settings.objective == "coupled":
            forecasts = networks.forecast(latent, view)
            log_likelihood = networks.log_likelihood(forecasts, target, batch.mask)
            fit = log_likelihood.logsumexp(1) - math.log(settings.draws)
            objective = fit + settings.beta * (log_likelihood.softmax(1) * terms).sum(1)
        else:
            drawn, _ = posterior.draw(settings.k // networks.heads, past)
            error, forecasts = networks.min_of_k(drawn, view, target)
            objective = settings.beta * terms.mean(1) - error
        if self.styles is not None:
            objective = objective + settings.style * self.styles(s, batch.domain).mean(1)
        return Loss(past.scene_mean(-objective), forecasts, target)

    def sample(self, past: Past, k: int) -> Tensor:
        view = self.networks.transform.view(past)
        posterior = _joined(self.networks.encode(view))
        return view.frame.to_scene(self.networks.sample(posterior, view, k))

    def diverse(self, past: Past, k: int, swap: dict[str, Posterior] | None = None) -> Tensor:
        view = self.networks.transform.view(past)
        posteriors = {**self.networks.encode(view), **(swap or {})}
        return view.frame.to_scene(self.networks.diverse(_joined(posteriors), view, k))

    def diverse_by_agent(self, past: Past, k: int) -> Tensor:
        view = self.networks.transform.view(past)
        posterior = _joined(self.networks.encode(view))
        return view.frame.to_scene(self.networks.diverse(posterior, view, k, by_agent=True))

    def mixture(self, past: Past, k: int, by_agent: bool = True) -> Forecast:
        view = self.networks.transform.view(past)
        return self.networks.mixture(_joined(self.networks.encode(view)), view, k, by_agent)

    def uses_site_memory(self) -> bool:
        return self.networks.transform.uses_site_memory

    def ignored_channels(self) -> tuple[str, ...]:
        own = self.networks.transform
        return own.channels.ignored() if isinstance(own, AgentFrameTransform) else ()

    def trains_on_partial_tracks(self) -> bool:
        return self.settings.preset != "paper"

    def has_diverse_sets(self) -> bool:
        return self.settings.preset != "paper"

    def posteriors(self, past: Past) -> dict[str, Posterior]:
        return self.networks.encode(self.networks.transform.view(past))

    def adaptable(self) -> dict[str, list[nn.Parameter]]:
        """Z's encoder and prior stay frozen in every method but `full`."""
        networks = self.networks
        s = list(networks.s_encoder.parameters())
        decoders = [*networks.past_decoder.parameters(), *networks.future_decoder.parameters()]
        return {
            "default": [*s, *self.s_prior.parameters()],
            "mixture": [self.s_prior.logits],
            "weights+s": [*s, self.s_prior.logits, *decoders],
            "all": [*s, *self.s_prior.parameters(), *decoders],
            "full": list(self.parameters()),
        }


def _joined(posteriors: dict[str, Posterior]) -> Posterior:
    z, s = posteriors["z"], posteriors["s"]
    return Posterior(torch.cat([z.mean, s.mean], 1), torch.cat([z.log_std, s.log_std], 1))
