"""Empirical risk minimisation: the default backbone with no split into S and Z."""

import torch
from torch import Tensor, nn

from shiftlab.models.baselines.settings import ErmSettings
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Forecaster, Loss, Shape
from shiftlab.models.layers.agent_frame import AgentFrameTransform, View
from shiftlab.models.layers.backbone import Heads, MotionEncoder


class Erm(Forecaster):
    default_among = ("default",)

    def __init__(self, settings: ErmSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        hidden = settings.hidden
        self.transform = AgentFrameTransform(settings, shape, settings.channels)
        self.encoder = MotionEncoder(
            shape, self.transform.width, hidden, hidden, self.transform.uses_site_memory
        )
        self.decoder = Heads(settings, shape, hidden)

    def adaptable(self) -> dict[str, list[nn.Parameter]]:
        methods = super().adaptable()
        return dict(reversed(methods.items())) if self.transform.channels.screens else methods

    def loss(self, batch: Batch) -> Loss:
        view, target = self.transform.training_view(batch)
        error, forecasts = self.decoder.loss(self._encode(view), view, target)
        return Loss(batch.past.scene_mean(error), forecasts, target)

    def sample(self, past: Past, k: int) -> Tensor:
        view = self.transform.view(past)
        return view.frame.to_scene(self.decoder.sample(self._encode(view), view, k))

    def diverse(self, past: Past, k: int, by_agent: bool = False) -> Tensor:
        view = self.transform.view(past)
        return view.frame.to_scene(self.decoder.diverse(self._encode(view), view, k, by_agent))

    def diverse_by_agent(self, past: Past, k: int) -> Tensor:
        return self.diverse(past, k, by_agent=True)

    def mixture(self, past: Past, k: int, by_agent: bool = True) -> Forecast:
        view = self.transform.view(past)
        return self.decoder.mixture(self._encode(view), view, k, by_agent)

    def uses_site_memory(self) -> bool:
        return self.transform.uses_site_memory

    def ignored_channels(self) -> tuple[str, ...]:
        return self.transform.channels.ignored()

    def trains_on_partial_tracks(self) -> bool:
        return True

    def _encode(self, view: View) -> Tensor:
        code: Tensor = self.encoder(view, torch.cat([view.stable, view.shifting], dim=1))
        return code[:, None]
