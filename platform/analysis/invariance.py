"""Whether an invariant or robust risk gained anything over the same network under ERM."""

import math
from collections.abc import Iterator
from dataclasses import asdict

from shiftlab.analysis.leads import Lead
from shiftlab.analysis.results import Results
from shiftlab.config.models import ModelPlan
from shiftlab.models.catalog import MODELS

INVARIANCE = "Invariance"
"""The finding's topic."""


def invariance_finding(results: Results) -> str:
    """Return a few sentences, or "" if no two models differ in their risk alone."""
    pairs = _comparable(results) if results.common_domains else ()
    leads = {pair: Lead.of(results, *pair) for pair in pairs}
    if not (leads := {pair: lead for pair, lead in leads.items() if math.isfinite(lead.amount)}):
        return ""
    ahead = [lead for lead in leads.values() if lead.amount > 0]
    if any(lead.interval and lead.interval[0] > 0 for lead in ahead):
        answer = "It gained more than noise."
    elif any(lead.interval is None for lead in ahead):
        answer = "One seed cannot tell whether it gained anything."
    else:
        answer = f"It gained nothing{' beyond noise' * bool(ahead)}."
    changes = ", and ".join(_change(*pair, lead) for pair, lead in leads.items())
    which = "mean" if results.averaged_domains else "worst"
    return f"{answer} By the {which} {results.scorer.metric.label}, {changes}."


def _change(model: str, plain: str, lead: Lead) -> str:
    text = (
        f"{model} is {abs(lead.share):.1%} {'better' if lead.amount > 0 else 'worse'} than {plain}"
    )
    if lead.interval is None:
        return text
    low, high = lead.interval
    return f"{text} ({'within' if low <= 0 <= high else 'beyond'} the noise between {lead.noise})"


def _comparable(results: Results) -> Iterator[tuple[str, str]]:
    """Yield each model with another risk, together with the same network under ERM."""
    plans = {name: results.plans[name] for name in results.candidates}
    risks = {name: getattr(plan.settings, "risk", None) for name, plan in plans.items()}
    networks = {
        name: (name.removesuffix(plan.name), _network(plan)) for name, plan in plans.items()
    }
    fixed = [name for name, plan in plans.items() if "risk" not in plan.space]
    for name in (name for name in fixed if risks[name] not in (None, "erm")):
        same = (other for other in fixed if networks[other] == networks[name])
        if plain := next((other for other in same if risks[other] == "erm"), None):
            yield name, plain


def _network(plan: ModelPlan) -> object:
    """Return all that a model is made of, except its risk."""
    settings = asdict(plan.settings) | {"risk": None, "penalty": None}
    return MODELS[plan.kind].forecaster if plan.kind in MODELS else plan.kind, plan.rule, settings
