"""How feature channels enter a network."""

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Batch
from shiftlab.models.forecaster import Shape, Statistics
from shiftlab.models.layers.screen import varies_with_domain
from shiftlab.models.settings import ChannelMode


class ChannelScaler(nn.Module):
    """Standardises each channel within one or more groups of scenes, and knows its range."""

    centre: Tensor
    std: Tensor
    max_score: Tensor

    def __init__(self, groups: int, channels: int) -> None:
        super().__init__()
        for name in ("centre", "std", "max_score"):
            self.register_buffer(name, torch.ones(groups, channels))

    def fit(self, groups: list[Tensor]) -> None:
        """Take the features [A, O, C] of each group. A single group stands for all."""
        rows = [features.flatten(0, 1).double() for features in groups]
        self.centre[:] = torch.stack([values.mean(0) for values in rows])
        std = torch.stack([values.std(0, correction=0) for values in rows])
        self.std[:] = torch.where(std > 0, std, 1)
        ranges = torch.stack([values.amax(0) - values.amin(0) for values in rows])
        self.max_score[:] = 2 * ranges / self.std

    def forward(self, features: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
        """Return standard scores [A, O, C], and whether [A, C] they are near the fitted range."""
        scores = (features - self.centre[group, None]) / self.std[group, None]
        return scores, scores.abs().amax(1) <= self.max_score[group]


class Channels(Statistics):
    """Turns feature channels into two inputs: the stable ones and those that vary by domain.

    A channel can be hidden from an agent. Networks train with and without it, so hiding a channel
    marginalises it. A channel whose values are NaN is always hidden.

    - `all`: every channel counts as stable, as in plain training.
    - `screened`: channels that vary with the domain are standardised within each training domain.
      They are hidden when forecasting, until `calibrate` has seen the new domain. Any channel
      is hidden where it lies far outside the values that it was fitted to.
    - `none`: the inputs are empty.
    """

    shifting: Tensor
    calibrated: Tensor

    def __init__(self, shape: Shape, mode: ChannelMode) -> None:
        super().__init__()
        self.screens = mode == "screened"
        self.unread = shape.channels if mode == "none" else ()
        self.names = () if mode == "none" else shape.channels
        self.domains = shape.domains
        self.width = len(self.names) * (3 * shape.observe + 1)
        self.pooled = ChannelScaler(1, len(self.names))
        self.by_domain = ChannelScaler(shape.domains, len(self.names))
        self.register_buffer("shifting", torch.zeros(len(self.names), dtype=torch.bool))
        self.register_buffer("calibrated", torch.tensor(False))

    def fit(self, train: Batch) -> None:
        if not self.names:
            return
        features = train.past.features
        self.pooled.fit([features])
        if self.screens:
            self.by_domain.fit([features[train.domain == index] for index in range(self.domains)])
            self.shifting[:] = varies_with_domain(train, self.domains)

    def calibrate(self, scenes: Batch) -> None:
        if self.names and self.screens:
            self.by_domain.fit([scenes.past.features])
            self.calibrated.fill_(True)

    def screened(self) -> tuple[str, ...]:
        return tuple(n for n, flag in zip(self.names, self.shifting.tolist(), strict=True) if flag)

    def ignored(self) -> tuple[str, ...]:
        """Return the channels that are hidden from every forecast."""
        return self.unread or (() if self.calibrated else self.screened())

    def forward(
        self, features: Tensor, heading: Tensor, domain: Tensor | None, visible: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the stable and the shifting input, each [A, width].

        Training passes each agent's `domain` [A] and two random flags, `visible` [A, 2]: whether
        it gets channels at all, and whether it gets the shifting ones beside the stable ones.
        `heading` [A, 2] lets a network turn a vector in map axes, such as a goal, into its frame.
        """
        if not self.names:
            empty = features.new_zeros(len(features), 0)
            return empty, empty
        first = torch.zeros(len(features), dtype=torch.long, device=features.device)
        stable, in_range = self.pooled(features, first)
        shifting, in_domain_range = self.by_domain(features, first if domain is None else domain)
        use_stable = ~self.shifting & (in_range if self.screens else ~features.isnan().any(1))
        use_shifting = self.shifting & in_domain_range
        if visible is None:
            use_shifting = use_shifting & self.calibrated
        else:
            use_stable = use_stable & visible[:, :1]
            use_shifting = use_shifting & visible[:, :1] & (visible[:, 1:] | self.shifting.all())
        return _input(stable, heading, use_stable), _input(shifting.asinh(), heading, use_shifting)


def _input(scores: Tensor, heading: Tensor, used: Tensor) -> Tensor:
    rotated = (scores[:, None] * heading[..., None, None]).flatten(1, 2)
    columns = torch.cat([scores, rotated, torch.ones_like(scores[:, :1])], dim=1)
    return torch.where(used[:, None], columns, 0).flatten(1)
