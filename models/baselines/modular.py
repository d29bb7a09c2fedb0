"""The modular forecaster of Liu et al. (CVPR 2022).

An invariant encoder reads the past. A style encoder reads whole example tracks of a domain, and
their mean code is the domain's style; a contrastive loss keeps the domains' codes apart. Two
residual blocks, the modulator, mix the style into the decoder. Adaptation tunes only those.

A test domain has no examples, as they would be its futures. So a draw takes a random blend of the
training domains' styles, until `calibrate` has brought examples of the new domain.
"""

import torch
from torch import Tensor, nn

from shiftlab.models.baselines.settings import ModularSettings
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecaster import Forecaster, Loss, Shape, TuningBudget
from shiftlab.models.layers.mlp import mlp
from shiftlab.models.layers.normalizer import Normalizer
from shiftlab.models.losses import mean_square

EXAMPLES = 64
"""How many tracks represent a domain."""
TEMPERATURE = 0.1
SPAN = 4
"""Positions are divided by this many normalizer units, which brings them near 1."""


class Modular(Forecaster):
    settings: ModularSettings
    tuning_budgets = {**Forecaster.tuning_budgets, "modulator": TuningBudget(400, 0.3)}  # noqa: RUF012
    examples: Tensor
    """[domains, EXAMPLES, (O + T) * 4]"""
    default_among = ("default", "modulator")

    def __init__(self, settings: ModularSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        hidden, style, track = settings.hidden, settings.style_dim, shape.observe + shape.predict
        self.normalizer = Normalizer()
        self.encoder = mlp(shape.observe * (4 + len(shape.channels)), hidden, hidden, hidden)
        self.style_encoder = mlp(4 * track, hidden, style)
        self.projection = mlp(style, style, style)
        self.modulator = nn.ModuleList(mlp(hidden + style, hidden, hidden) for _ in range(2))
        self.decoder = nn.ModuleList(mlp(hidden, hidden, n) for n in (hidden, 2 * shape.predict))
        self.register_buffer("examples", torch.zeros(shape.domains, EXAMPLES, 4 * track))

    def prepare(self, train: Batch) -> None:
        super().prepare(train)
        tracks = self._whole_tracks(train)
        for domain in range(self.shape.domains):
            self.examples[domain] = _examples_of(tracks[train.domain == domain])

    def calibrate(self, scenes: Batch) -> None:
        self.examples[:] = _examples_of(self._whole_tracks(scenes))

    def adaptable(self) -> dict[str, list[nn.Parameter]]:
        own = list(self.modulator.parameters())
        return {"default": own, "modulator": own, "full": list(self.parameters())}

    def loss(self, batch: Batch) -> Loss:
        past, codes = batch.past, self.style_encoder(self.examples)
        forecasts = self._decode(past, codes.mean(1)[batch.domain, None])
        target = (batch.future - past.positions[:, -1:]) / (SPAN * self.normalizer.unit)
        error = past.scene_mean(mean_square(forecasts[:, 0], target))
        contrast = self.settings.contrast * contrastive_loss(self.projection(codes))
        return Loss(error + contrast, forecasts, target)

    def sample(self, past: Past, k: int) -> Tensor:
        weights = past.scene_noise(k, self.shape.domains, fill=Tensor.exponential_) ** 2
        weights = weights / weights.sum(-1, keepdim=True)
        styles = weights @ self.style_encoder(self.examples).mean(1)
        offsets = self._decode(past, styles[past.scene]) * (SPAN * self.normalizer.unit)
        return past.positions[:, -1:] + offsets.transpose(0, 1)

    def _decode(self, past: Past, styles: Tensor) -> Tensor:
        """Map styles [A, K, D] to futures [A, K, T, 2], relative to each agent's last position."""
        seen = torch.cat([self._with_neighbour(past.positions, past), past.features.flatten(1)], 1)
        state = self.encoder(seen)[:, None].expand(-1, styles.shape[1], -1)
        for modulate, decode in zip(self.modulator, self.decoder, strict=True):
            state = decode(state + modulate(torch.cat([state, styles], dim=-1)))
        return torch.unflatten(state, -1, (-1, 2))

    def _whole_tracks(self, batch: Batch) -> Tensor:
        return self._with_neighbour(torch.cat([batch.past.positions, batch.future], 1), batch.past)

    def _with_neighbour(self, tracks: Tensor, past: Past) -> Tensor:
        """Join tracks [A, N, 2] and the nearest neighbour's, relative to the agent: [A, 4N]."""
        offsets = past.neighbours[:, 0]
        nearest = tracks[torch.arange(len(offsets), device=offsets.device) + offsets]
        pair = torch.cat([tracks, nearest], dim=1) - past.positions[:, -1:]
        return pair.flatten(1) / (SPAN * self.normalizer.unit)


def contrastive_loss(codes: Tensor) -> Tensor:
    """Return the supervised contrastive loss of codes [domains, N, D] (Khosla et al., 2020)."""
    domains, count, _ = codes.shape
    points = nn.functional.normalize(codes.flatten(0, 1), dim=1)
    itself = torch.eye(len(points), dtype=torch.bool, device=codes.device)
    log_p = (points @ points.T / TEMPERATURE).masked_fill(itself, -1e9).log_softmax(1)
    positives = log_p.masked_fill(itself, 0).view(domains, count, domains, count).diagonal(0, 0, 2)
    return -positives.sum() / (domains * count * (count - 1))


def _examples_of(tracks: Tensor) -> Tensor:
    return tracks[torch.arange(EXAMPLES, device=tracks.device) * len(tracks) // EXAMPLES]
