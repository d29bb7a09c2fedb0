"""The networks that GCRL was published with on pedestrians: STGAT encoders and LSTM decoders."""

import math

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Past
from shiftlab.models.forecaster import Posterior, Shape
from shiftlab.models.gcrl.networks import Networks
from shiftlab.models.gcrl.settings import GcrlSettings
from shiftlab.models.layers.agent_frame import Translation, View
from shiftlab.models.layers.mlp import mlp
from shiftlab.models.layers.recurrent import MoveDecoder
from shiftlab.models.layers.stgat import StgatEncoder
from shiftlab.models.losses import min_of_k, squared_moves


class Encoder(nn.Module):
    def __init__(self, inputs: int, dim: int) -> None:
        super().__init__()
        self.stgat = StgatEncoder(inputs)
        self.out = mlp(StgatEncoder.WIDTH, 32, 32, 2 * dim, activation=nn.LeakyReLU)

    def forward(self, steps: Tensor, past: Past) -> Posterior:
        return Posterior(*self.out(self.stgat(steps, past)).chunk(2, dim=1))


class Decoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.start = mlp(width, 32, width, activation=nn.LeakyReLU)
        self.moves = MoveDecoder(width)


class PaperNetworks(Networks):
    """Raw moves and every raw feature channel go to both encoders. Nothing is augmented."""

    past_decoder: Decoder
    future_decoder: Decoder

    def __init__(self, settings: GcrlSettings, shape: Shape) -> None:
        super().__init__()
        inputs, latent = 2 + len(shape.channels), settings.z_dim + settings.s_dim
        self.heads, self.predict, self.transform = 1, shape.predict, Translation()
        self.z_encoder = Encoder(inputs, settings.z_dim)
        self.s_encoder = Encoder(inputs, settings.s_dim)
        self.past_decoder = Decoder(latent)
        self.future_decoder = Decoder(latent)

    def encode(self, view: View) -> dict[str, Posterior]:
        steps = torch.cat([view.moves, view.past.features], dim=-1)
        return {"z": self.z_encoder(steps, view.past), "s": self.s_encoder(steps, view.past)}

    def reconstruct(self, latent: Tensor, view: View) -> Tensor:
        before = nn.functional.pad(view.moves, (0, 0, 1, -1))  # teacher forcing
        inputs = before.transpose(0, 1).repeat_interleave(latent.shape[1], dim=1)
        decoder = self.past_decoder
        moves: Tensor = decoder.moves(decoder.start(latent.flatten(0, 1)), inputs)
        return moves.transpose(0, 1).view(*latent.shape[:2], -1, 2)

    def forecast(self, latent: Tensor, view: View) -> Tensor:
        last = view.moves[:, -1].repeat_interleave(latent.shape[1], dim=0)
        decoder = self.future_decoder
        moves = decoder.moves.roll_out(decoder.start(latent.flatten(0, 1)), last, self.predict)
        return moves.cumsum(0).transpose(0, 1).view(*latent.shape[:2], -1, 2)

    def log_likelihood(self, forecasts: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        """Each move is Gaussian with variance 0.5. These networks train on whole windows only."""
        return -squared_moves(forecasts, target[:, None]) - self.predict * math.log(math.pi)

    def min_of_k(self, latent: Tensor, view: View, target: Tensor) -> tuple[Tensor, Tensor]:
        forecasts = self.forecast(latent, view)
        joint, _, _ = min_of_k(forecasts, target, view.past, squared_moves)
        return joint[:, 0], forecasts
