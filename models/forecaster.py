"""The interface that every model implements."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from shiftlab.envs.scenes import Scenes
from shiftlab.models.batch import Batch, Past
from shiftlab.models.forecast import Forecast
from shiftlab.models.settings import Settings, Training


@dataclass(frozen=True)
class Shape:
    """The sizes of the data that a model is built for."""

    observe: int
    """O, the observed steps."""
    predict: int
    """T, the future steps."""
    channels: tuple[str, ...]
    """The names of the feature channels."""
    domains: int
    """How many training domains there are."""
    step: float = 0.4
    """Seconds between two positions."""
    anchored: bool = False
    """Whether all scenes share one arena."""
    kinds: tuple[str, ...] = ()
    """The kinds of agents in the training scenes."""
    partial: bool = False
    """Whether those scenes are cut from recordings, with partial tracks."""
    pace: float | None = None
    """Their mean observed move, if they can be replayed. It is the unit of a site memory."""

    @classmethod
    def of(cls, domains: Sequence[Scenes]) -> Self:
        one, kinds = domains[0], tuple(sorted({kind for each in domains for kind in each.kinds}))
        sizes = one.observe, one.predict, one.channels, len(domains)
        pace = None if one.timeline is None else _pace(domains)
        return cls(*sizes, one.step, one.anchored, kinds, one.mask is not None, pace)


def _pace(domains: Sequence[Scenes]) -> float:
    pasts = (each.whole().positions[:, : each.observe] for each in domains)
    moves = np.concatenate([np.linalg.norm(np.diff(past, axis=1), axis=2) for past in pasts])
    return float(f"{moves.mean():.3g}") or 1.0


@dataclass(frozen=True)
class Loss:
    """A loss before it is averaged, so that an objective can weight scenes and domains."""

    per_scene: Tensor
    """[S]: what training minimises."""
    forecasts: Tensor | None = None
    """[A, K, T, 2], in any frame. IRM needs these and `target`."""
    target: Tensor | None = None
    """[A, T, 2]: the true future in that frame."""
    adversaries: Mapping[str, Tensor] = field(default_factory=dict)
    """[S] for each of `Forecaster.adversaries`: what that part alone minimises."""


@dataclass(frozen=True)
class Posterior:
    """A diagonal Gaussian over one latent variable, for each agent."""

    mean: Tensor
    """[A, D]"""
    log_std: Tensor
    """[A, D]"""

    def draw(self, count: int, past: Past) -> tuple[Tensor, Tensor]:
        """Return draws [A, count, D], and the standard noise that they were made from."""
        noise = past.agent_noise(count, self.mean.shape[1])
        return self.mean[:, None] + self.log_std.exp()[:, None] * noise, noise

    def kl_divergence(self, prior: Self) -> Tensor:
        """Return KL(self ‖ prior), [A]."""
        log_ratio = self.log_std - prior.log_std
        shift = (self.mean - prior.mean) / prior.log_std.exp()
        return (((2 * log_ratio).exp() + shift * shift - 1) / 2 - log_ratio).sum(1)


@dataclass(frozen=True)
class Relations:
    """What a model has inferred about pairs of agents. Each of E edges has a weight per head."""

    receiver: Tensor
    """[E]: the agent that is acted on."""
    sender: Tensor
    """[E]"""
    weights: Tensor
    """[E, heads]"""
    signed: bool
    """Whether a weight is positive for attraction and negative for repulsion, or an attention."""
    head: str = "attention, head"
    """What to call a column of unsigned weights, before its number."""


class TuningBudget(NamedTuple):
    """How long and how fast an adaptation method tunes."""

    steps: int = 120
    lr_factor: float = 0.1
    """Multiplies the learning rate that the model was trained with."""


class Statistics(nn.Module, ABC):
    """A submodule that is fitted to data rather than trained. Its forecaster calls it."""

    @abstractmethod
    def fit(self, train: Batch) -> None:
        """See `Forecaster.prepare`."""

    def calibrate(self, scenes: Batch) -> None:
        """See `Forecaster.calibrate`."""

    def screened(self) -> tuple[str, ...]:
        """See `Forecaster.screened_channels`."""
        return ()


class Forecaster(nn.Module, ABC):
    """The base class of all models. A subclass implements `sample`, and `loss` if it is trained.

    Args:
        settings: An instance of `settings_class()`.
        shape: The sizes of the data.
    """

    default_among: ClassVar[tuple[str, ...]] = ("default", "full")
    """The adaptation method `default` tries these methods of `adaptable`, and keeps the best."""
    tuning_budgets: ClassVar[Mapping[str, TuningBudget]] = {
        "default": TuningBudget(40, 0.05),
        "full": TuningBudget(120, 0.3),
        "scratch": TuningBudget(600, 1.0),
    }
    """By adaptation method. One that is missing gets `TuningBudget()`."""

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape
        self.attachments: dict[str, dict[str, NDArray[Any]]] = {}
        """Arrays of numbers that are stored with the weights, such as the regions' calibration."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "ignored_channels" not in vars(cls):  # it may read what its base class ignores
            cls.ignored_channels = Forecaster.ignored_channels  # type: ignore[method-assign]

    @classmethod
    def settings_class(cls) -> Any:
        """Return its nested class `Settings`, or else the type that it declares for `settings`.

        Without either, a model is trained if it has a `loss`.
        """
        for base in cls.__mro__[: cls.__mro__.index(Forecaster)]:
            if "Settings" in vars(base):
                return vars(base)["Settings"]
            if "settings" in inspect.get_annotations(base):
                return inspect.get_annotations(base, eval_str=True)["settings"]
        return Settings if cls.loss is Forecaster.loss else Training

    def loss(self, batch: Batch) -> Loss:
        """Compute the training loss.

        Args:
            batch: Scenes with their futures. Draw noise through `batch.past`.

        Returns:
            A `Loss` with one value for each scene.

        Raises:
            NotImplementedError: If the model is not trained.
        """
        raise NotImplementedError(f"{type(self).__name__} is not trained, and has no loss")

    @abstractmethod
    def sample(self, past: Past, k: int) -> Tensor | Forecast:
        """Draw independent futures.

        Args:
            past: The observed scenes. Draw noise through it.
            k: How many futures to draw.

        Returns:
            Paths [k, A, T, 2] in the coordinates of `past.positions`, or a `Forecast` with them.
        """

    def diverse(self, past: Past, k: int) -> Tensor | Forecast:
        """As `sample`, but the k futures are chosen to cover the likely ones together."""
        return self.sample(past, k)

    def diverse_by_agent(self, past: Past, k: int) -> Tensor | Forecast:
        """As `diverse`, but each agent's k futures cover its own, and need not form k scenes."""
        return self.diverse(past, k)

    def mixture(self, past: Past, k: int, by_agent: bool = True) -> Forecast:
        """Return a diverse set with the probabilities and scales that the model can give."""
        return Forecast.of((self.diverse_by_agent if by_agent else self.diverse)(past, k))

    def trains_on_partial_tracks(self) -> bool:
        """Tell whether `loss` heeds `batch.mask`. If not, it gets only whole windows."""
        return False

    def uses_site_memory(self) -> bool:
        """Tell whether it reads `past.precedents`. If not, none are retrieved."""
        return False

    def has_diverse_sets(self) -> bool:
        """Tell whether `diverse` is anything but `sample`."""
        return type(self).diverse is not Forecaster.diverse

    def negative_elbo(self, batch: Batch, draws: int) -> Tensor | None:
        """Return estimates [S, draws] of a bound on -log p(future | past), if the model has one."""
        return None

    def relations(self, past: Past) -> Relations | None:
        """Return the relations between agents, if the model infers any."""
        return None

    def adversaries(self) -> dict[str, nn.Module]:
        """Return the parts with their own optimiser and loss, such as a discriminator, by name."""
        return {}

    def prepare(self, train: Batch) -> None:
        """Fit statistics to `train`, the whole windows of all training scenes, before training."""
        for part in self._statistics():
            part.fit(train)

    def calibrate(self, scenes: Batch) -> None:
        """Fit statistics to the scenes of a new domain, before adaptation."""
        for part in self._statistics():
            part.calibrate(scenes)

    def adaptable(self) -> dict[str, list[nn.Parameter]]:
        """Return the parameters that each adaptation method tunes, the model's usual one first."""
        return {"full": list(self.parameters()), "default": list(self.parameters())}

    def screened_channels(self) -> tuple[str, ...]:
        """Return the feature channels that the model found to vary with the domain."""
        return tuple(name for part in self._statistics() for name in part.screened())

    def ignored_channels(self) -> tuple[str, ...]:
        """Return the feature channels whose values now change no result in eval mode.

        Test domains that differ only in those are scored once. This method is not inherited.
        """
        return ()

    def with_attachments(self, attachments: dict[str, dict[str, NDArray[Any]]]) -> Self:
        """Return a model that shares these weights, and has other `attachments`."""
        changed = copy(self)
        changed.attachments = attachments
        return changed

    def _statistics(self) -> list[Statistics]:
        return [part for part in self.modules() if isinstance(part, Statistics)]


class LatentForecaster(Forecaster):
    """A model that forecasts through latent variables, which can be checked for collapse."""

    @abstractmethod
    def posteriors(self, past: Past) -> dict[str, Posterior]:
        """Return the posterior of each latent variable, by name."""

    @abstractmethod
    def diverse(self, past: Past, k: int, swap: dict[str, Posterior] | None = None) -> Tensor:
        """As in `Forecaster`. Posteriors in `swap` take the place of the model's own."""
