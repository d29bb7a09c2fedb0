"""Model selection rules for trials and checkpoints, following DomainBed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from shiftlab.core.validators import AnyCase, OneOrMore

_LONG_NAME = BeforeValidator(lambda rule: "lodo" if rule == "leave-one-domain-out" else rule)
RuleNames = Annotated[
    tuple[Annotated[Literal["mean", "worst", "lodo", "oracle"], _LONG_NAME, AnyCase], ...],
    OneOrMore,
    Field(min_length=1),
]


@dataclass(frozen=True)
class SelectionRule:
    """Which scenes a model is validated on, and how the domains' errors are combined."""

    name: str
    """A model's name ends with it, unless it is `mean`."""
    description: str
    uses_max: bool = False
    leaves_one_out: bool = False
    """Whether a trial trains one model without each domain, and scores it on that domain."""
    is_oracle: bool = False
    """Whether it scores on the test domains."""

    @classmethod
    def of(cls, model: str) -> SelectionRule:
        """Return the rule that a model's name ends with.

        >>> SelectionRule.of("gcrl-wide-oracle").name, SelectionRule.of("gcrl-wide").name
        ('oracle', 'mean')
        """
        return next((rule for rule in RULES if model.endswith(f"-{rule.name}")), MEAN)

    def combine(self, errors: Sequence[float]) -> float:
        """Combine the errors in several domains into one score, which is NaN if any is."""
        mean = fmean(errors)
        return max(errors) if self.uses_max and not math.isnan(mean) else mean


RULES = (
    MEAN := SelectionRule("mean", "the mean over the training domains' validation scenes"),
    SelectionRule("worst", "the worst training domain's validation scenes", uses_max=True),
    SelectionRule("lodo", "leaving out each training domain in turn", leaves_one_out=True),
    SelectionRule("oracle", "the TEST domains, so it is no fair result", is_oracle=True),
)


def names_under(model: str, rules: Sequence[str]) -> list[str]:
    """Return a model's name under each rule. The oracle comes last, and never alone.

    >>> names_under("gcrl", ["oracle"]), names_under("gcrl", ["worst"])
    (['gcrl', 'gcrl-oracle'], ['gcrl-worst'])
    """
    if SelectionRule.of(model) != MEAN:
        return [model]
    fair = [rule for rule in rules if rule != "oracle"] or ["mean"]
    return [model + f"-{rule}" * (rule != "mean") for rule in dict.fromkeys([*fair, *rules])]
