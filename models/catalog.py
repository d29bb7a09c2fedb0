"""The models that a sweep file can name. A model's code is imported only when it is built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shiftlab.models.baselines import settings as base
from shiftlab.models.gcrl.settings import GcrlSettings
from shiftlab.models.grin.settings import GrinSettings
from shiftlab.models.settings import Settings

if TYPE_CHECKING:
    from shiftlab.models.forecaster import Forecaster, Shape


@dataclass(frozen=True)
class Entry:
    forecaster: str | type[Forecaster]
    """The class, or `module:name` within this package."""
    declared: type[Settings] | None = None
    """Its settings, if they can be imported without the class, and so without torch."""
    implied: Mapping[str, Any] = field(default_factory=dict)
    """Settings that the name stands for."""

    @property
    def settings(self) -> type[Settings]:
        return self.declared or self.model_class.settings_class()

    def build(self, values: Mapping[str, Any], shape: Shape) -> Forecaster:
        return self.model_class(self.settings(**{**self.implied, **values}), shape)

    @property
    def model_class(self) -> type[Forecaster]:
        own = self.forecaster
        return resolve_name(f"shiftlab.models.{own}") if isinstance(own, str) else own


MODELS = {
    "gcrl": Entry("gcrl.model:Gcrl", GcrlSettings),
    "gcrl-paper": Entry("gcrl.model:Gcrl", GcrlSettings, {"preset": "paper"}),
    "grin": Entry("grin.model:Grin", GrinSettings),
    "grin-paper": Entry("grin.model:Grin", GrinSettings, {"preset": "paper"}),
    "erm": Entry("baselines.erm:Erm", base.ErmSettings),
    "erm-screened": Entry("baselines.erm:Erm", base.ErmSettings, {"channels": "screened"}),
    "blind": Entry("baselines.erm:Erm", base.ErmSettings, {"channels": "none"}),
    "stgat": Entry("baselines.stgat:Stgat", base.StgatSettings),
    "counterfactual": Entry("baselines.stgat:Stgat", base.StgatSettings, {"counterfactual": True}),
    "invariant": Entry("baselines.stgat:Stgat", base.StgatSettings, {"risk": "irm"}),
    "vrex": Entry("baselines.stgat:Stgat", base.StgatSettings, {"risk": "vrex"}),
    "modular": Entry("baselines.modular:Modular", base.ModularSettings),
    "nri": Entry("baselines.nri:Nri", base.NriSettings),
    "dnri": Entry("baselines.dnri:Dnri", base.DnriSettings),
    "fqa": Entry("baselines.fqa:Fqa", base.FqaSettings),
    "social-gan": Entry("baselines.social_gan:SocialGan", base.SocialGanSettings),
    "constant-velocity": Entry("baselines.constant_velocity:ConstantVelocity", Settings),
}


def kind_of(name: str) -> str | None:
    """Return the catalogue name that a model's name starts with.

    >>> kind_of("gcrl-paper-short"), kind_of("erm-wide"), kind_of("ermine")
    ('gcrl-paper', 'erm', None)
    """
    kinds = [kind for kind in MODELS if f"{name}-".startswith(f"{kind}-")]
    return max(kinds, key=len, default=None)
