"""Which curves of adaptation a chart shows."""

from __future__ import annotations

from matplotlib.figure import Figure

from shiftlab.analysis.results import Results
from shiftlab.metrics.scorer import Sampler
from shiftlab.rendering.figures.charts import MOST_PANELS, adaptation_chart


def domain_curves(results: Results) -> list[Figure]:
    """Show all models, with a panel for each domain."""
    table = results.adaptation[results.adaptation.metric == str(results.scorer)]
    panels = [(str(domain), rows) for domain, rows in table.groupby("domain", sort=False)]
    return [adaptation_chart(results, panels[:MOST_PANELS])] if panels else []


def model_curves(results: Results, model: str, domain: str) -> Figure:
    """Show all that is stored on one model in one domain, and the cost in its training domains."""
    table, scorer = results.adaptation, results.scorer
    table = table[(table.model == model) & (table.domain == domain)]
    titles = {
        str(scorer.using(Sampler.SINGLE)): "new domain, one forecast",
        str(scorer): "new domain",
        f"{scorer}@source": "training domains",
    }
    panels = [
        (titles[str(m)], rows) for m, rows in table.groupby("metric", sort=False) if m in titles
    ]
    figure = adaptation_chart(results, panels)
    figure.suptitle(f"{model}, adapted to {domain}. Bars: standard error", parse_math=False)
    return figure
