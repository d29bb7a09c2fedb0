"""The default network: an encoder that attends to neighbours, and a decoder with K heads."""

from functools import partial

import torch
from torch import Tensor, nn

from shiftlab.models.batch import Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.forecaster import Shape
from shiftlab.models.layers.agent_frame import EDGE_WIDTH, View
from shiftlab.models.layers.mixture import MixtureHead
from shiftlab.models.layers.mlp import mlp
from shiftlab.models.layers.precedents import PrecedentEncoder
from shiftlab.models.layers.traits import TraitEmbedding
from shiftlab.models.losses import distance, marginal_min_of_k, nested_min_of_k, summed_distance
from shiftlab.models.ops.attention import attend
from shiftlab.models.ops.blocks import gather_rows
from shiftlab.models.ops.extrapolation import extrapolate
from shiftlab.models.settings import BackboneSettings


class MotionEncoder(nn.Module):
    """Encodes an agent's own track, its traits, its channels and its neighbours as one vector.

    With `precedents`, it also reads the earlier tracks of the site.
    """

    HEADS = 4

    def __init__(
        self, shape: Shape, features: int, hidden: int, out: int, precedents: bool = False
    ) -> None:
        super().__init__()
        edge = hidden // 2 // self.HEADS * self.HEADS
        self.own = nn.Linear(4 * shape.observe - 6 + features, hidden)
        self.query = nn.Linear(hidden, edge)
        self.edge = nn.Linear(EDGE_WIDTH, edge)
        self.message = nn.Linear(edge, edge + self.HEADS)
        self.out = mlp(hidden + edge, hidden, out)
        self.traits = TraitEmbedding(shape, hidden, edge)
        self.site = PrecedentEncoder(hidden) if precedents else None

    def forward(self, view: View, features: Tensor) -> Tensor:
        moves = view.moves[:, 1:]
        changes = (8 * moves.diff(dim=1)).asinh()  # small changes of velocity matter most
        own = self.own(torch.cat([moves.flatten(1), changes.flatten(1), features], dim=1))
        edges = self.edge(view.edges)
        if traits := self.traits(view.traits):
            senders = gather_rows(traits[1], view.past.neighbour_rows.flatten())
            own, edges = own + traits[0], edges + senders.view_as(edges)
        own = nn.functional.silu(own)
        if self.site is not None and view.precedents is not None:
            own = own + self.site(view.precedents, own)

        edges = nn.functional.silu(edges + self.query(own)[:, None])
        social, _ = attend(self.message(edges), view.past.neighbours == 0, self.HEADS)
        summary: Tensor = self.out(torch.cat([own, social], dim=1))
        return summary


class Heads(nn.Module):
    """Decodes K futures at once, each as a residual to constant velocity.

    A forecast of a scene takes the same head for all its agents. Min-of-K training spreads the
    heads over what may happen. The first few are also trained as sets of their own, so the first
    head is the best single guess and any first k cover the future well. How often a head wins is
    its probability in an independent draw.

    The marginal heads are a second set, which need not agree between the agents of a scene. It is
    the first head, and K - 1 departures from it that are interpolated between a few knots.
    """

    NOISE = 0.15
    KNOTS = 4
    CHUNK_WEIGHTS = 1_000_000
    """How many mixed weights a CPU computes together, so that they stay in its cache."""

    basis: Tensor
    """[2 KNOTS, 2T]"""

    def __init__(self, settings: BackboneSettings, shape: Shape, inputs: int) -> None:
        super().__init__()
        self.k, self.guess, self.predict = settings.k, settings.guess, shape.predict
        self.net = mlp(inputs, 2 * settings.hidden, 2 * settings.hidden, self.k * shape.predict * 2)
        self.head_logits = nn.Parameter(torch.zeros(self.k))
        self.marginal = None
        if settings.marginal_heads and self.k > 1:
            basis = torch.kron(_hat_functions(self.KNOTS, shape.predict), torch.eye(2))
            self.register_buffer("basis", basis, persistent=False)
            self.marginal = nn.Linear(2 * settings.hidden, (self.k - 1) * len(basis))
        self.density = MixtureHead(shape, 2 * settings.hidden, self.k) if settings.mixture else None

    def forward(self, code: Tensor, view: View) -> Tensor:
        """Map codes [A, M, D] to futures [A, M * K, T, 2] in the agents' frames."""
        return self._futures(self.net(code), view)

    def loss(self, code: Tensor, view: View, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the min-of-K errors plus the best head's NLL, [A], and the joint futures."""
        mask = view.future_mask
        assert mask is not None
        hidden = self._hidden(code)
        forecasts = self._futures(self.net[-1](hidden), view)
        error = partial(summed_distance, mask=mask)
        loss, best = nested_min_of_k(forecasts, target, view.past, error, self.guess)
        if self.marginal is not None:
            missed = target - forecasts[:, 0].detach()
            own, distances = marginal_min_of_k(self._knots(hidden), self._departures, missed, mask)
            loss = loss + own
        else:
            distances = distance(forecasts[:, : self.k].detach(), target[:, None])
        if self.density is not None:
            loss = loss + self.density.loss(hidden[:, 0], distances, mask)
        return loss - self.head_logits.log_softmax(0)[best] * mask[:, -1], forecasts

    def sample(self, code: Tensor, view: View, k: int) -> Tensor:
        """Map one code or k codes, [A, 1 or k, D], to k independent futures [A, k, T, 2].

        A draw is a random head, plus a little noise along the directions in which heads differ.
        """
        past = view.past
        # Sample a head from softmax(logits): the argmin of Exp(1) / p is categorical with p.
        draws = past.scene_noise(k, self.k, fill=Tensor.exponential_).flatten(0, 1)
        picks = (draws / self.head_logits.softmax(0)).argmin(1)
        noise = past.scene_noise(k, self.k).flatten(0, 1) * self.NOISE / self.k**0.5
        weights = nn.functional.one_hot(picks, self.k) + noise - noise.mean(1, keepdim=True)
        weights = weights.view(-1, k, self.k)
        if code.shape[1] > 1:
            return self._futures(self._mix_first(code, weights, past), view)
        return self._futures(weights[past.scene] @ self.net(code).view(len(code), self.k, -1), view)

    def diverse(self, code: Tensor, view: View, k: int, by_agent: bool = False) -> Tensor:
        """Map a code [A, 1, D] to [A, k, T, 2]: the first k heads, and beyond K, samples."""
        hidden = self._hidden(code)
        heads = self._futures(self.net[-1](hidden), view)
        return self._first(k, self._by_agent(heads, hidden) if by_agent else heads, code, view)

    def mixture(self, code: Tensor, view: View, k: int, by_agent: bool) -> Forecast:
        """Return `diverse` in the scene's axes, with probabilities and scales if it has any."""
        if self.density is None:
            return Forecast(view.frame.to_scene(self.diverse(code, view, k, by_agent)))
        hidden = self._hidden(code)
        joint = self._futures(self.net[-1](hidden), view)
        own = self._by_agent(joint, hidden)
        paths = centres = view.frame.to_scene(own)
        if (heads := own if by_agent else joint) is not own or k != self.k:
            paths = view.frame.to_scene(self._first(k, heads, code, view))
        return self.density.forecast(hidden[:, 0], view.frame.axis.abs(), centres, paths)

    def _by_agent(self, joint: Tensor, hidden: Tensor) -> Tensor:
        if self.marginal is None:
            return joint
        return joint[:, :1] + self._departures(self._knots(hidden))

    def _first(self, k: int, heads: Tensor, code: Tensor, view: View) -> Tensor:
        if k <= self.k:
            return heads[:, :k]
        return torch.cat([heads, self.sample(code, view, k - self.k)], 1)

    def _hidden(self, code: Tensor) -> Tensor:
        for layer in list(self.net)[:-1]:
            code = layer(code)
        return code

    def _knots(self, hidden: Tensor) -> Tensor:
        """Return the marginal heads' knots [A, K, 2 KNOTS]. The first head's are zero."""
        assert self.marginal is not None
        knots = self.marginal(hidden).view(len(hidden), self.k - 1, -1)
        return nn.functional.pad(knots, (0, 0, 1, 0))

    def _departures(self, knots: Tensor) -> Tensor:
        """Interpolate knots to departures [A, K, T, 2] from the first head's future."""
        return torch.unflatten(knots @ self.basis, -1, (-1, 2))

    def _mix_first(self, code: Tensor, weights: Tensor, past: Past) -> Tensor:
        """Decode codes [A, k, D] with heads that are mixed by weights [S, k, K], to [A, k, 2T].

        A scene shares its weights. So the last layer is mixed once, and no agent needs all heads.
        """
        blocks, found = past.blocks, []
        matrix, bias = (each.view(self.k, -1) for each in self.net[-1].parameters())
        chunk = max(1, self.CHUNK_WEIGHTS // (code.shape[1] * matrix.shape[1]))
        for hidden, rows in zip(blocks.pad(self._hidden(code)), blocks.rows, strict=True):
            count, parts = chunk if code.is_cpu else len(rows), []
            mixtures = weights[past.scene[rows[:, 0]]]
            for own, mixture in zip(hidden.split(count), mixtures.split(count), strict=True):
                mixed = (mixture @ matrix).unflatten(-1, (-1, hidden.shape[-1]))
                parts.append(own.transpose(1, 2) @ mixed.mT + (mixture @ bias)[:, :, None])
            found.append(torch.cat(parts).transpose(1, 2))
        return blocks.unpad(found)

    def _futures(self, residuals: Tensor, view: View) -> Tensor:
        """Add residuals, scaled in proportion to their step, to the constant-velocity forecast."""
        ramp = torch.arange(1, self.predict + 1, device=residuals.device).repeat_interleave(2) / 4
        straight = extrapolate(view.track, self.predict).flatten(1)[:, None]
        futures = torch.addcmul(straight, residuals.view(len(straight), -1, len(ramp)), ramp)
        return futures.view(len(futures), -1, self.predict, 2)


def _hat_functions(knots: int, steps: int) -> Tensor:
    """Return [knots, steps]: linear interpolation between knots, in proportion to the step."""
    values = torch.eye(min(knots, steps))[None]
    hats: Tensor = nn.functional.interpolate(values, steps, mode="linear", align_corners=True)
    return hats[0] * torch.arange(1, steps + 1) / 4
