"""GRIN: a conditional VAE with two latents for each agent.

z_G says how an agent relates to the others, and alone decides the weights of the decoder's graph.
z_A is its private intention, and enters only its own update. Training infers both from the whole
track. Forecasts draw them from a prior that sees only the past.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import LatentForecaster, Loss, Posterior, Relations, Shape
from shiftlab.models.grin.default import DefaultNetworks
from shiftlab.models.grin.networks import Draws, Encoded, Networks
from shiftlab.models.grin.paper import PaperNetworks
from shiftlab.models.grin.settings import GrinSettings

CHUNK_AGENTS = 500
"""After a refresh each draw is a scene of its own. They run in chunks, which bounds memory."""


class Grin(LatentForecaster):
    """With `refresh`, the networks forecast one segment at a time, which then joins the past."""

    settings: GrinSettings
    default_among = ("default",)

    def __init__(self, settings: GrinSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        longest = min(settings.refresh or shape.predict, shape.predict)
        self.segment = max(steps for steps in range(1, longest + 1) if shape.predict % steps == 0)
        if self.segment < shape.predict:  # precedents and scales are for the whole horizon
            settings = replace(settings, memory=False, mixture=False)
        networks = PaperNetworks if settings.preset == "paper" else DefaultNetworks
        self.networks: Networks[Any] = networks(settings, replace(shape, predict=self.segment))

    def loss(self, batch: Batch) -> Loss:
        losses = [self.networks.loss(segment).per_scene for segment in self._segments(batch)]
        return Loss(torch.stack(losses).sum(0))

    def sample(self, past: Past, k: int) -> Tensor:
        return self._forecast(self.networks.encode(past), k, self.networks.draw)

    def diverse(self, past: Past, k: int, swap: dict[str, Posterior] | None = None) -> Tensor:
        encoded = self.networks.encode(past)
        swapped = replace(encoded, prior=encoded.prior | (swap or {}))
        return self._forecast(swapped, k, self.networks.diverse)

    def diverse_by_agent(self, past: Past, k: int) -> Tensor:
        choose = partial(self.networks.diverse, by_agent=True)
        return self._forecast(self.networks.encode(past), k, choose)

    def mixture(self, past: Past, k: int, by_agent: bool = True) -> Forecast:
        encoded, size = self.networks.encode(past), self.settings.k

        def decode(k: int, by_agent: bool) -> Tensor:
            return self._forecast(encoded, k, partial(self.networks.diverse, by_agent=by_agent))

        paths = decode(k, by_agent)
        same = by_agent and k == size
        return self.networks.mixture(encoded, paths, lambda: paths if same else decode(size, True))

    def uses_site_memory(self) -> bool:
        return self.networks.uses_site_memory

    def ignored_channels(self) -> tuple[str, ...]:
        own = self.networks
        return own.transform.channels.ignored() if isinstance(own, DefaultNetworks) else ()

    def trains_on_partial_tracks(self) -> bool:
        """After a refresh, an agent that has left would need a past."""
        return self.settings.preset != "paper" and self.segment == self.shape.predict

    def has_diverse_sets(self) -> bool:
        return self.settings.preset != "paper"

    def vary(self, past: Past, k: int, name: str) -> Tensor:
        """Return k futures that differ only in the latent `name`. The other stays at its mean."""

        def choose(encoded: Encoded, count: int) -> Draws:
            return encoded.means(count) | {name: self.networks.draw(encoded, count)[name]}

        return self._forecast(self.networks.encode(past), k, choose)

    def posteriors(self, past: Past) -> dict[str, Posterior]:
        """Return the priors, which are all that a forecast knows of the latents."""
        return dict(self.networks.encode(past).prior)

    def relations(self, past: Past) -> Relations:
        encoded: Encoded = self.networks.encode(past)
        weights = self.networks.relations(encoded.graph, encoded.prior["zg"].mean[:, None])[:, 0]
        return encoded.graph.relations(weights, signed=self.networks.signed)

    def negative_elbo(self, batch: Batch, draws: int) -> Tensor | None:
        """The ablations have none: a latent without a KL term is no part of an ELBO."""
        if self.settings.deterministic != "none":
            return None
        terms = [self.networks.negative_elbo(segment, draws) for segment in self._segments(batch)]
        return batch.past.scene_mean(torch.stack(terms).sum(0)) * batch.past.counts

    def adaptable(self) -> dict[str, list[nn.Parameter]]:
        """`default` keeps the mechanism, and tunes what is inferred about the agents."""
        frozen = {id(p) for part in self.networks.mechanism() for p in part.parameters()}
        everything = list(self.parameters())
        return {"default": [p for p in everything if id(p) not in frozen], "full": everything}

    def _forecast(self, encoded: Encoded, k: int, choose: Callable[[Any, int], Draws]) -> Tensor:
        first = self.networks.decode(encoded, choose(encoded, k)).transpose(0, 1)
        if self.segment == self.shape.predict:
            return first[..., :2]
        agents, futures = first.shape[1], []
        for chunk in first.split(max(1, CHUNK_AGENTS // agents)):
            rows = torch.arange(agents, device=first.device).repeat(len(chunk))
            past = encoded.past.take(rows, np.tile(np.arange(len(encoded.past.sizes)), len(chunk)))
            segments = [chunk.flatten(0, 1)]
            for _ in range(self.shape.predict // self.segment - 1):
                past = _slide(past, *segments[-1].chunk(2, dim=-1))
                later = self.networks.encode(past)
                segments.append(self.networks.decode(later, choose(later, 1))[:, 0])
            futures.append(torch.cat(segments, dim=1)[..., :2].unflatten(0, (-1, agents)))
        return torch.cat(futures)

    def _segments(self, batch: Batch) -> Iterator[Batch]:
        """Yield each segment of the future, with the true past before it."""
        past = batch.past
        parts = (
            each.split(self.segment, 1) for each in (batch.future, batch.velocities, batch.mask)
        )
        for future, velocities, mask in zip(*parts, strict=True):
            yield replace(batch, past=past, future=future, measured=velocities, mask=mask)
            past = _slide(past, future, velocities)


def _slide(past: Past, positions: Tensor, velocities: Tensor) -> Past:
    """Slide the observed window over these further steps. Feature channels stay as they were."""

    def window(old: Tensor, new: Tensor) -> Tensor:
        return torch.cat([old, new], dim=1)[:, -old.shape[1] :].contiguous()

    measured = None if past.measured is None else window(past.measured, velocities)
    mask = window(past.mask, past.mask[:, -1:].expand(positions.shape[:2]))
    return replace(past, positions=window(past.positions, positions), measured=measured, mask=mask)
