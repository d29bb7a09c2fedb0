"""The rules that choose among trials, after DomainBed. A model's name ends with its rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from shiftlab.core.validators import AnyCase, OneOrMore

Rule = Literal["mean", "worst", "lodo", "oracle"]
_SPELLED_OUT = BeforeValidator(lambda rule: "lodo" if rule == "leave-one-domain-out" else rule)
Rules = Annotated[
    tuple[Annotated[Rule, _SPELLED_OUT, AnyCase], ...], OneOrMore, Field(min_length=1)
]


def rule_of(name: str) -> Rule:
    """Return the rule that a model's name stands for.

    >>> rule_of("gcrl-wide-oracle"), rule_of("gcrl-wide")
    ('oracle', 'mean')
    """
    rules: tuple[Rule, ...] = get_args(Rule)
    return next((rule for rule in rules if name.endswith(f"-{rule}")), "mean")


def without_rule(name: str) -> str:
    return name.removesuffix(f"-{rule_of(name)}")


def under_rules(name: str, rules: Sequence[Rule]) -> list[str]:
    """Return a model's name under each rule. The oracle comes last, and never alone.

    >>> under_rules("gcrl", ["oracle"]), under_rules("gcrl", ["worst"])
    (['gcrl', 'gcrl-oracle'], ['gcrl-worst'])
    """
    if rule_of(name) != "mean":
        return [name]
    honest = [rule for rule in rules if rule != "oracle"] or ["mean"]
    return [
        name if rule == "mean" else f"{name}-{rule}" for rule in dict.fromkeys([*honest, *rules])
    ]
